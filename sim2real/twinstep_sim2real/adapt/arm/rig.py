"""What adaptation needs on the robot's side: an arm behind the deploy runtime, and someone beside it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from twinstep_deploy.arm.links import ArmLink
from twinstep_deploy.arm.player import Clock
from twinstep_deploy.arm.policy import ChunkPolicy
from twinstep_deploy.arm.practice import Supervisor
from twinstep_sim2real.adapt.arm.layouts import Layout


class Operator(Supervisor, Protocol):
    def lay_table(self, layout: Layout) -> bool:
        """Returns once the table is laid and clear of hands, or False to finish instead."""

    def clear_arm(self) -> None:
        """Returns once the arm may move to its start pose."""


class Rig(NamedTuple):
    link: ArmLink
    operator: Operator
    clock: Clock


OpenRig = Callable[[ChunkPolicy], AbstractContextManager[Rig]]
