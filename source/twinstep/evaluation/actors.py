"""Closes the loop between a policy and an environment, as a robot's runtime would."""

import numpy as np
import torch
from torch import Tensor

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.environment import Env
from twinstep.env.goals.tidying import DECLINED, Tidying
from twinstep.env.terms.arrangement import sentences, speaker_of
from twinstep.errors import require
from twinstep.learn.protocol import Step
from twinstep_deploy import PolicyFile
from twinstep_deploy.arm.orders import ORDERS
from twinstep_deploy.arm.policy import ChunkPolicy


class Driver:
    """For a policy that answers each tick."""

    def __init__(self, policy: PolicyFile, env: Env) -> None:
        self.policy = policy
        self.env = env
        self.state = policy.start(env.num_envs)

    def targets(self) -> Tensor:
        sensors = {name: value.cpu().numpy() for name, value in self.env.sensors.items()}
        target, self.state = self.policy(sensors, self.state)
        return torch.from_numpy(target).to(self.env.device)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.targets()[rows, None]

    def step(self) -> Step:
        """For worlds that reset themselves."""
        step = self.env.step_targets(self.targets())
        self.state[(step.terminated | step.truncated).cpu().numpy()] = 0
        return step


class ChunkDriver:
    """For a policy that looks, reads and answers with a chunk. With `blank`, its images are black.

    A grounded policy reads once, at the start. With `oracle`, it is given the true order instead.
    """

    def __init__(self, policy: ChunkPolicy, env: Env, seed: int, blank: bool, oracle: bool = False) -> None:
        self._policy = policy
        self._worlds = Worlds(env, env.backend, policy.chunking.cameras, policy.chunking.image_size)
        self._random = np.random.default_rng(seed)
        self._blank = blank
        self._oracle = oracle
        self._said: list[str | None] = []

    def __call__(self, rows: Tensor) -> Tensor:
        worlds = self._worlds
        env = worlds.env
        if not self._said or not env.episode_steps[rows].all():
            self._said = self._read()
        shape = (env.num_envs, self._policy.chunking.length, worlds.joint_pos.shape[1])
        noise = self._random.standard_normal(shape, np.float32)
        chunks = env.held_targets()[rows, None].repeat(1, shape[1], 1).cpu()
        acts = torch.tensor([self._said[row] is not None for row in rows.tolist()])
        if acts.any():
            rows = rows[acts.to(rows.device)]
            images = worlds.views(rows).images.cpu().numpy() * (not self._blank)
            said = [str(self._said[row]) for row in rows.tolist()]
            angles = worlds.joint_pos[rows].cpu().numpy()
            chunks[acts] = torch.from_numpy(self._policy(images, angles, said, noise[rows.tolist()]))
        return chunks

    def _read(self) -> list[str | None]:
        """Each world's instruction, or None where the policy declines."""
        env = self._worlds.env
        takes_orders = self._policy.chunking.encoder == ORDERS
        require(takes_orders or not self._oracle, "--exam.oracle is for a policy that acts on orders.")
        if not takes_orders:
            return list(sentences(env))
        if self._oracle:
            table = speaker_of(env)
            require(isinstance(table, Tidying), "--exam.oracle is for a task such as so101-tidy.")
            assert isinstance(table, Tidying)
            return list(table.true_orders(env))
        grounder = getattr(self._policy, "grounder", None)
        require(
            grounder,
            "This policy cannot read yet. Run `twinstep vla ground` on it, or add --exam.oracle true.",
        )
        assert grounder
        pictures = Worlds(env, env.backend, (grounder.camera,), grounder.size)
        orders = []
        for row, sentence in enumerate(sentences(env)):
            frame = pictures.views(slice(row, row + 1)).images[0, 0].cpu().numpy() * (not self._blank)
            orders.append(grounder(frame, sentence).order)
        env.buffer(DECLINED).copy_(torch.tensor([order is None for order in orders]))
        return orders
