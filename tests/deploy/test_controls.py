import os
import pty
import select
import termios

import pytest

from twinstep_deploy import Gamepad, Keyboard, TwinstepError
from twinstep_deploy.controls.gamepad import EVENT
from twinstep_deploy.controls.intent import CENTRED, Action, Intent
from twinstep_deploy.controls.pad import Pad


def test_keys_on_a_terminal_move_while_they_repeat_and_the_terminal_is_restored():
    typist, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    with Keyboard(terminal) as keyboard:

        def after(keys, now):
            os.write(typist, keys)
            select.select([terminal], [], [], 30)
            return keyboard.poll(now)

        assert after(b"w", 0) == Intent((0.5, 0, 0), ())
        assert after(b"E", 0.5).sticks == keyboard.poll(1.1).sticks == (0, 0, -1)
        assert keyboard.poll(1.3).sticks == CENTRED
        assert after(b"\x1b[A", 2) == Intent(CENTRED, ())  # the up arrow ends in A
        assert after(b" ", 3).actions == (Action.EMERGENCY,)
    assert termios.tcgetattr(terminal) == before


def test_a_gamepad_goes_to_zero_when_quiet_or_unplugged(tmp_path):
    os.mkfifo(tmp_path / "js0")
    with Gamepad(tmp_path / "js0") as gamepad:
        device = os.open(tmp_path / "js0", os.O_WRONLY)
        held_at_opening, forward, start = (0, 1, 0x81, 7), (0, -32767, 2, 1), (0, 1, 1, 7)
        os.write(device, EVENT.pack(*held_at_opening) + EVENT.pack(*forward))
        assert gamepad.poll(0) == Intent((1, 0, 0), ())
        assert gamepad.poll(2.1).sticks == CENTRED
        os.write(device, EVENT.pack(*start) + EVENT.pack(0, 32767, 2, 3))
        assert gamepad.poll(3) == Intent((1, 0, -1), (Action.ARM,))
        os.close(device)
        assert gamepad.poll(3.1).sticks == CENTRED


def test_only_a_joystick_device_is_a_gamepad(tmp_path):
    (tmp_path / "js1").write_text("text")
    for name, words in {"js0": "Cannot open", "js1": "not a joystick"}.items():
        with pytest.raises(TwinstepError, match=words):
            Gamepad(tmp_path / name)


def test_a_remote_ignores_the_makers_chords_nonsense_and_silence():
    pad = Pad(0.1, frozenset())
    pad.update(0, frozenset({"L2", "start"}), (float("nan"), 7, 0.05))
    assert pad.poll(0.05) == Intent((0, 1, 0), ())
    assert pad.poll(0.15).sticks == CENTRED
