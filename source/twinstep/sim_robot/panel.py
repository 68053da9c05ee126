"""The simulated robot in the browser: a picture, and buttons that type the console's lines."""

from collections import deque
from typing import Any

from twinstep.sim_robot.console import KNOCKS, MAX_DELAY
from twinstep.sim_robot.simulated import SimulatedRobot
from twinstep.view.skin import find_skin
from twinstep.view.stage import Stage

FRAME_PERIOD = 0.04
_REMOTE = {
    "Arm": "start",
    "Start": "A",
    "Stop": "B",
    "Choose": "Y",
    "Play": "X",
    "Lie down": "down",
    "Get up": "up",
    "Emergency stop": "select",
}


class Panel:
    def __init__(self, robot: SimulatedRobot, port: int) -> None:
        self._robot = robot
        self._shown_at = -FRAME_PERIOD
        self._lines: deque[str] = deque()  # the server's threads fill it
        self.stage = Stage(robot.body.model, port, find_skin(robot.body.robot))
        gui = self.stage.server.gui
        say = self._lines.append

        def button(label: str, line: str) -> None:
            gui.add_button(label).on_click(lambda _: say(line))

        def slider(label: str, word: str, most: float, step: float, value: float) -> None:
            handle: Any = gui.add_slider(label, 0.0, most, step, value)
            handle.on_update(lambda _: say(f"{word} {handle.value}"))

        def switch(label: str, on: str, off: str) -> None:
            handle = gui.add_checkbox(label, False)
            handle.on_update(lambda _: say(on if handle.value else off))

        with gui.add_folder("Gantry"):
            for word in ("lower", "release", "hang"):
                button(word.capitalize(), word)
        with gui.add_folder("Remote"):
            for label, name in _REMOTE.items():
                button(label, f"press {name}")
            sticks = [gui.add_slider(label, -1.0, 1.0, 0.05, 0.0) for label in ("Forward", "Left", "Turn")]
            for stick in sticks:
                stick.on_update(lambda _: say("sticks " + " ".join(str(stick.value) for stick in sticks)))
        with gui.add_folder("Knock down"):
            for side in KNOCKS:
                button(f"On its {side}", f"knock {side}")
        with gui.add_folder("Faults"):
            slider("Delay, s", "delay", MAX_DELAY, 0.002, robot.delay)
            slider("Loss", "loss", 1.0, 0.01, robot.loss)
            slider("Heat, degrees", "heat", 130.0, 1.0, float(robot.body.temperature.max()))
            slider("Battery, %", "battery", 100.0, 1.0, robot.body.battery)
            switch("Frozen sensors", "freeze", "thaw")
            switch("Remote off", "remote off", "remote on")

    def attend(self) -> list[str]:
        if self._robot.time - self._shown_at >= FRAME_PERIOD:
            self._shown_at = self._robot.time
            self.stage.show(self._robot.body.data.qpos)
        return [self._lines.popleft() for _ in range(len(self._lines))]
