"""The policies and clips that can be played, and the one that the operator has chosen."""

import logging

from twinstep_deploy.errors import TwinstepError
from twinstep_deploy.machine import StateMachine

_log = logging.getLogger(__name__)


class Selection:
    def __init__(self, machine: StateMachine) -> None:
        self._machine = machine
        self._skills = [skill for skill in machine.skills if skill is not machine.rise]
        self.names = tuple(skill.name for skill in self._skills)
        self.chosen = next((skill for skill in self._skills if skill is not machine.skill), machine.skill)

    def choose_next(self) -> None:
        after = self._skills.index(self.chosen) + 1
        in_turn = [*self._skills[after:], *self._skills[:after]]
        self.chosen = next((x for x in in_turn if not self._machine.is_walking_with(x)), self.chosen)
        _log.info("Chose %s.", self.chosen.name)

    def play_chosen(self) -> None:
        if self._machine.is_walking_with(self.chosen):
            raise TwinstepError(f"{self.chosen.name} is the walking policy already. Choose another first.")
        self._machine.play(self.chosen)

    def play(self, name: str) -> None:
        rise = self._machine.rise
        if rise and name == rise.name:
            raise TwinstepError(f"Cannot play {name}: it starts only from the floor, with get_up.")
        if name not in self.names:
            raise TwinstepError(
                f"Unknown policy or clip {name[:200]!r}. Choose from: {', '.join(self.names)}."
            )
        self._machine.play(self._skills[self.names.index(name)])
