"""LeRobotDataset v3, written and read."""
