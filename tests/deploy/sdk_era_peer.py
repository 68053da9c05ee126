"""A peer as Unitree's SDK is one: Cyclone DDS 0.10.2, the SDK's field types, and the stock serialiser.

It publishes the sample's state, and prints the first order that it hears. Arguments: the samples' file.
"""

import dataclasses
import json
import sys
import time
from pathlib import Path

from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import make_idl_struct
from cyclonedds.idl.annotations import autoid, final
from cyclonedds.idl.types import array, float32, int16, uint8, uint32
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic


def struct(name, **fields):
    return final(autoid("sequential")(make_idl_struct(name, f"unitree_hg.msg.dds_.{name}", fields)))


def floats(*names):
    return dict.fromkeys(names, float32)


tail = {"reserve": array[uint32, 4], "crc": uint32}
MotorCmd = struct("MotorCmd_", mode=uint8, **floats("q", "dq", "tau", "kp", "kd"), reserve=uint32)
LowCmd = struct("LowCmd_", mode_pr=uint8, mode_machine=uint8, motor_cmd=array[MotorCmd, 35], **tail)
MotorState = struct(
    "MotorState_", mode=uint8, **floats("q", "dq", "ddq", "tau_est"), temperature=array[int16, 2],
    vol=float32, sensor=array[uint32, 2], motorstate=uint32, reserve=array[uint32, 4],
)  # fmt: skip
triples = dict.fromkeys(("gyroscope", "accelerometer", "rpy"), array[float32, 3])
Imu = struct("IMUState_", quaternion=array[float32, 4], **triples, temperature=int16)
LowState = struct(
    "LowState_", version=array[uint32, 2], mode_pr=uint8, mode_machine=uint8, tick=uint32, imu_state=Imu,
    motor_state=array[MotorState, 35], wireless_remote=array[uint8, 40], **tail,
)  # fmt: skip

CONFIG = """<CycloneDDS><Domain Id="any"><General><Interfaces><NetworkInterface name="lo"/></Interfaces>
<AllowMulticast>false</AllowMulticast></General><Discovery><ParticipantIndex>auto</ParticipantIndex>
<Peers><Peer address="127.0.0.1"/></Peers></Discovery></Domain></CycloneDDS>"""
domain, participant = Domain(0, CONFIG), DomainParticipant(0)
writer = DataWriter(participant, Topic(participant, "rt/lowstate", LowState))
reader = DataReader(participant, Topic(participant, "rt/lowcmd", LowCmd))
state = LowState.deserialize(bytes.fromhex(json.loads(Path(sys.argv[1]).read_text())[2]["wire_hex"]))
for _ in range(3000):
    writer.write(state)
    for order in reader.take():
        if isinstance(order, LowCmd):
            print(json.dumps(dataclasses.asdict(order)))
            sys.exit()
    time.sleep(0.02)
sys.exit("no order came")
