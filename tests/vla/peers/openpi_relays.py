"""Runs in openpi's environment. Each input line is an observation, and each output line one action."""

import json
import sys

import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

client = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key=sys.argv[2])
broker = ActionChunkBroker(client, client.get_server_metadata()["chunk_length"])
for line in sys.stdin:
    (front, wrist), state, prompt = json.loads(line)
    images = {"observation/image": np.uint8(front), "observation/wrist_image": np.uint8(wrist)}
    reply = broker.infer({**images, "observation/state": np.array(state), "prompt": prompt})
    print(json.dumps(reply["actions"].tolist()), flush=True)
