import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig

from helpers import SHARED, needs_shared
from twinstep_deploy.unitree import wire


def fill(record, fields):
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(record[name], value)
        elif isinstance(value, list) and isinstance(value[0], dict):
            for entry, item in zip(record[name], value, strict=True):
                fill(entry, item)
        else:
            record[name] = value


def plain(record):
    if not record.dtype.names:
        return record.tolist()
    return (
        [plain(entry) for entry in record]
        if record.ndim
        else {x: plain(record[x]) for x in record.dtype.names}
    )


@needs_shared
def test_the_sdks_messages_are_reproduced_byte_for_byte_both_ways():
    samples = json.loads((SHARED / "samples" / "g1_wire_messages.json").read_text())
    assert len(samples) == 3
    for sample in samples:
        layout = wire.COMMAND if sample["type"].endswith("LowCmd_") else wire.STATE
        fill(message := layout.blank(), sample["fields"] | {"crc": 0})
        assert layout.encode(message).hex() == sample["wire_hex"]
        assert plain(layout.decode(bytes.fromhex(sample["wire_hex"]))) == sample["fields"]


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=8))
def test_the_crc_is_the_bitwise_one(words):
    crc = 0xFFFFFFFF
    for word in words:
        crc ^= word
        for _ in range(32):
            crc = (crc << 1 ^ 0x04C11DB7 * (crc >> 31)) & 0xFFFFFFFF
    assert wire.crc(np.array(words, "<u4").tobytes()) == crc


def test_padding_is_ignored_and_every_other_byte_is_checked():
    data = wire.COMMAND.encode(wire.COMMAND.blank())
    flipped = [data[:at] + b"\x80" + data[at + 1 :] for at in range(len(data))]
    header_options, padding = 2, 1 + 3 * (wire.SLOTS - 1)
    assert sum(wire.COMMAND.decode(message) is not None for message in flipped) == header_options + padding


@pytest.mark.parametrize("garble", [lambda data: data[:99] + b"\x55" + data[100:], lambda data: data[:-4]])
def test_a_damaged_state_is_dropped_and_counted(garble):
    rig = Rig()
    assert rig.link.receive(1) is not None
    rig.garble = garble
    assert [rig.link.receive(1) for _ in range(3)] == [None] * 3
    rig.garble = None
    assert rig.link.receive(1) is not None
    assert rig.link.corrupt == 3


def test_the_remotes_bytes_are_the_makers():
    data = bytearray(40)
    data[2:4] = (1 << 2 | 1 << 8).to_bytes(2, "little")
    for at, value in {4: 0.25, 8: -0.5, 12: 0.125, 20: 1.0}.items():
        data[at : at + 4] = np.float32(value).tobytes()
    assert wire.decode_remote(bytes(data)) == ({"start", "A"}, (1.0, -0.25, 0.5))
