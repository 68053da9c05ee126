"""A task's worlds as a chunked policy meets them: look, then play several ticks."""

from typing import Any

from torch import Tensor

from twinstep.env.environment import Env
from twinstep.env.task import Task, Vision
from twinstep.env.terms.arrangement import instructions, look
from twinstep.errors import TwinstepError
from twinstep.learn.protocol import Step
from twinstep.sim.cameras import Look, Views, make_cameras

ALL = slice(None)


def vision(task: Task) -> Vision:
    if task.vision is None:
        raise TwinstepError("This task has no cameras or instructions. Choose one such as so101-pick-place.")
    return task.vision


class Worlds:
    def __init__(self, env: Env, sim: str, cameras: tuple[str, ...], image_size: int) -> None:
        self.env = env
        self.vision = vision(env.task)
        self.backend = sim
        self._cameras = make_cameras(sim, env.scene, cameras, image_size, env.num_envs, env.device)

    def views(self, rows: Tensor | slice = ALL) -> Views:
        qpos = self.env.sim.qpos
        looks = look(self.env)
        if self.backend == "warp":  # its renderer draws every world or none
            *drawn, focal = self._cameras.render(qpos, looks)
            return Views._make([*(part[rows] for part in drawn), focal])
        return self._cameras.render(qpos[rows], Look(*(part[rows] for part in looks)))

    @property
    def joint_pos(self) -> Tensor:
        """Of the motors. A coupled finger says nothing more."""
        return self.env.sensors["joint_pos"][:, : len(self.env.task.robot.motors)]

    def instructions(self, rows: Tensor | slice = ALL) -> list[str]:
        said = instructions(self.env)
        return said[rows] if isinstance(rows, slice) else [said[row] for row in rows.tolist()]

    def play(self, targets: Tensor) -> Step:
        """The chunk as one step. A world whose episode ends holds the next one's first pose meanwhile."""
        total = self.env.step_targets(targets[:, 0])
        for target in targets[:, 1:].unbind(1):
            over = total.terminated | total.truncated
            step = self.env.step_targets(self.env.target.where(over[:, None], target))
            total = Step(
                step.observation,
                total.reward + step.reward * ~over,
                total.terminated.where(over, step.terminated),
                total.truncated.where(over, step.truncated),
                total.final_observation.where(over[:, None], step.final_observation),
                total.valid.where(over, step.valid),
            )
        return total

    def __getattr__(self, name: str) -> Any:
        """The training loop saves the environment and reads its metrics through this."""
        return getattr(self.env, name)
