"""rsl-rl-lib's interface over ours, and its PPO runner as one of our learners."""

import contextlib
import copy
import inspect
import io
from collections.abc import Iterator
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor, nn

from twinstep.learn.base import seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.protocol import Environment, Spaces
from twinstep.learn.rsl_settings import RslPpoSettings
from twinstep.randomness import derive_seed


class RslVecEnv(VecEnv):  # type: ignore[misc]
    """An environment for rsl_rl's runners, with the observation groups "actor" and "critic"."""

    def __init__(self, env: Environment, actor_size: int | None = None) -> None:
        self.env = env
        self.actor_size = actor_size or env.spaces.actor_size
        self.num_envs = env.num_envs
        self.device = env.device
        self.num_actions = env.spaces.action_size
        self.max_episode_length = env.episode_limit
        self.cfg: dict[str, Any] = {}

    @property
    def episode_length_buf(self) -> Tensor:
        return self.env.episode_steps.long()

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self.env.episode_steps.copy_(steps)

    def get_observations(self) -> TensorDict:
        return self._groups(self.env.observation)

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        # Tensors made in the runner's inference mode could not be changed in place outside it.
        with torch.inference_mode(False), torch.no_grad():
            step = self.env.step(actions.clone())
        # rsl_rl cannot leave a transition out. As a time-out, one that blew up teaches it next to nothing.
        extras = {
            "time_outs": step.truncated | ~step.valid,
            "final_obs": self._groups(step.final_observation),
        }
        return self._groups(step.observation), step.reward, (step.terminated | step.truncated).long(), extras

    def _groups(self, observation: Tensor) -> TensorDict:
        groups = {"actor": observation[:, : self.actor_size], "critic": observation}
        return TensorDict(groups, [self.num_envs])


class _Sizes:
    """The runner builds its networks from an environment, which a learner is only given later."""

    def __init__(self, spaces: Spaces, num_envs: int, device: torch.device) -> None:
        self.spaces = spaces
        self.num_envs = num_envs
        self.device = device
        self.episode_limit = 1
        self.observation = torch.zeros(num_envs, spaces.observation_size, device=device)


class RslPpo:
    def __init__(
        self, settings: RslPpoSettings, spaces: Spaces, num_envs: int, device: torch.device, seed: int
    ) -> None:
        self.steps = 0
        self._seed = seed
        self._device = device
        self._actor_size = spaces.actor_size
        self._steps_per_iteration = num_envs * settings.horizon
        sizes = RslVecEnv(_Sizes(spaces, num_envs, device))  # type: ignore[arg-type]
        with seeded_initialisation(seed), contextlib.redirect_stdout(io.StringIO()):
            self._runner = OnPolicyRunner(sizes, settings.runner_configuration(), None, str(device))
        self._losses: dict[str, float] = {}
        self._update = self._runner.alg.update
        self._runner.alg.update = self._recorded_update  # rsl_rl 5, which Isaac Lab pins, has no callbacks

    def _recorded_update(self) -> Any:
        result = self._update()
        self._losses.update(result[0] if isinstance(result, tuple) else result)  # 6 adds statistics
        return result

    def iterate(self, collector: Collector) -> None:
        self._runner.env = RslVecEnv(collector.env, self._actor_size)
        with self._own_random_stream():
            self._runner.learn(1)
        self.steps += self._steps_per_iteration

    @contextlib.contextmanager
    def _own_random_stream(self) -> Iterator[None]:
        """rsl_rl draws from torch's global stream. Seeding that per iteration makes a run resumable."""
        with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(derive_seed(self._seed, f"rsl at {self.steps}"))
            yield

    def policy(self) -> nn.Module:
        export = self._runner.alg.get_policy().as_onnx
        quietly = dict.fromkeys(inspect.signature(export).parameters, False)  # rsl_rl 5 asks for `verbose`
        actor: nn.Module = copy.deepcopy(export(**quietly))
        return actor.cpu().eval().requires_grad_(False)

    def take_statistics(self) -> dict[str, float]:
        return {f"learner/{name}": float(value) for name, value in self._losses.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "rsl": self._runner.alg.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self._runner.alg.load(state["rsl"], None, strict=True)

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self._runner.alg.load(state["rsl"], {"actor": True}, strict=True)

    def experience(self) -> None:
        return None

    def load_experience(self, state: dict[str, Any]) -> None:
        """PPO keeps none."""
