"""Runs in LeRobot's environment, and prints what LeRobot finds at one frame of a data set."""

import json
import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset

chunk = {"action": [0.0, 0.1]}
dataset = LeRobotDataset("local/demos", root=sys.argv[1], delta_timestamps=chunk, video_backend="pyav")
frame = dataset[int(sys.argv[2])]
found = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in frame.items()}
print(json.dumps(found | {"episodes": dataset.num_episodes}))
