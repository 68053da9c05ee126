"""The one step loop, for every task and backend.

A step is a function of the simulator's state, the buffers and the random counters, and of nothing else.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinstep.env import checks, snapshots
from twinstep.env.compiled import Stage, compile_stages
from twinstep.env.controller import LAST_ACTION, Controller
from twinstep.env.hooks import Hooks
from twinstep.env.metrics import EpisodeMetrics
from twinstep.env.motors import DelayLine, TorqueSpeedCurve
from twinstep.env.snapshots import Snapshot
from twinstep.env.start import Start
from twinstep.env.state import Layout, State
from twinstep.env.task import Event, Sensors, Task
from twinstep.errors import require, unknown
from twinstep.learn.protocol import Step
from twinstep.plugins import blaming
from twinstep.randomness import CounterRandom, derive_seed
from twinstep.sim import ModelParams, Scene, make_simulator
from twinstep.sim.backends import default_backend
from twinstep.sim.base import overwrite

_MODEL = "model "  # before the names of buffers that hold an episode's own model fields
_SENSORS = {"imu_quat": "base_quat", "imu_gyro": "base_ang_vel_b"}
_STEP_HOOKS = ("across_worlds", "before_physics", "before_substep", "after_rewards", "finished")


class Env:
    """Many worlds of a task. Worlds reset themselves; see `Step` for what comes back."""

    def __init__(
        self,
        task: Task,
        num_envs: int,
        *,
        sim: str | None = None,
        device: torch.device | str = "cpu",
        seed: int = 0,
        threads: int | None = None,
        auto_reset: bool = True,
        compile_terms: bool = True,
    ) -> None:
        """Without `auto_reset`, a world whose episode has ended goes on until it is reset, or turns non-finite."""
        require(num_envs >= 1, "An environment needs at least one world.")
        self.task = task
        self.num_envs = num_envs
        self.auto_reset = auto_reset
        self.dt = task.control_dt
        self.episode_limit = round(task.episode_seconds / task.control_dt)
        self.scene = Scene(task.robot, task.physics)
        curve = TorqueSpeedCurve(self.scene)
        events: dict[str, Event] = task.events | ({"torque_speed": curve} if curve.limited else {})
        self._hooks = Hooks(events)
        self.variation = ModelParams.nominal(self.scene, num_envs)
        for name, event in events.items():
            with blaming(f"event {name!r}"):
                event.vary(self.variation, self.scene, np.random.default_rng(derive_seed(seed, name)))
        self.backend = sim or default_backend()
        params = self.variation.model_fields(self.scene)
        self.sim = make_simulator(self.scene, num_envs, self.backend, threads, device=device, params=params)
        self.device = self.sim.device
        self.random = CounterRandom(seed, num_envs, self.device)
        self.controller = Controller(task, self.device)
        self.constant = self.controller.constant
        self._layout = Layout(self.scene, self.constant, self.sim.params.get("geom_size"))
        self.ground = self._layout.ground
        self.sim_to_robot = self._layout.sim_to_robot
        self.welded_pose = self._layout.welded_pose
        self.metrics = EpisodeMetrics(task, self.device)
        self.stages: dict[str, Stage] = {
            "act": self._act,
            "drive": self._drive,
            "judge": self._judge,
            "reset": self._reset,
        }
        """The parts of a step that treat each world alone. The kernel puts compiled ones in their place."""
        self._make_buffers()
        self._begin()
        self.uncompiled: list[str] = []
        """A sentence for each term that the kernel leaves to torch."""
        if self.backend == "kernel" and compile_terms:
            twin = Env(task, 2, sim="cpu", seed=seed, threads=1, auto_reset=auto_reset)
            self.uncompiled = compile_stages(self, twin)

    def _make_buffers(self) -> None:
        actuators = self.scene.actuators
        self.buffers: dict[str, Tensor] = {}
        self.worlds_buffers: list[str] = []
        """The names of the buffers that have a row for each world."""
        self.episode_steps = self.buffer("episode_steps")
        self.delay = self.buffer("delay")
        """Seconds from reading the sensors until the motors get the new target."""
        self.target = self.buffer("target", len(actuators))
        self.target_jerk = self.buffer("target_jerk", len(actuators))
        """The second difference in time of the targets."""
        self.action_change = self.buffer("action_change", len(self.controller.driven))
        self.penalty_scale = self.common_buffer("penalty_scale").fill_(1)
        self.terminated = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._delay_line = DelayLine(self)
        self._simulated = self.constant([self.task.robot.actuators.index(x) for x in actuators], torch.long)
        self._varied = {name: values.clone() for name, values in self.sim.params.items()}
        self.usual_params = dict(self._varied)
        """Each world's model fields, before its episode changes any."""
        self.physics_rows = torch.arange(self.num_envs, device=self.device)
        """Each world's row of `variation`."""

    def _begin(self) -> None:
        """Start every world, and run each term once. That names a faulty one, and declares all the buffers."""
        self.forget_state()
        self._restart(~self.terminated)
        self.controller.discover(self._sense())
        self.policy_state = self.buffer("state", self.controller.state_size)
        self._unseen_state = self.buffer("unseen_state", self.controller.state_size)
        self.first_memory = self._first_memory()
        self.policy_state.copy_(self.first_memory)
        self.sensors = self._sense()
        self.observation = torch.zeros(0)
        before = self.state_dict()
        self.policy_state.copy_(self.controller.observe(self.sensors, self.policy_state)[1])
        self.forget_state()
        privileged = checks.try_terms(self)
        for hook in _STEP_HOOKS:
            self._call(hook)
        self._call("actuate", self._delay_line(self.target.clone()))
        self._call("actuate_substep", self.target.clone())
        self._hooks.checking = False
        self.load_state_dict(before)
        self.observation = self._observe()
        self.spaces = checks.checked_spaces(self, privileged)

    def buffer(self, name: str, *shape: int) -> Tensor:
        """Per-world state, zero at first and saved in checkpoints. Change it in place."""
        if name not in self.worlds_buffers:
            self.worlds_buffers.append(name)
        return self.common_buffer(name, self.num_envs, *shape)

    def common_buffer(self, name: str, *shape: int) -> Tensor:
        """As `buffer`, but one for all worlds."""
        if name not in self.buffers:
            with torch.inference_mode(False):  # so that it can also be changed outside a step
                self.buffers[name] = torch.zeros(shape, device=self.device)
        return self.buffers[name]

    def forget_state(self) -> None:
        """After the simulator's has changed."""
        self.state = State(self.sim, self._layout, self)

    def start_state(self) -> Tensor:
        """The policy's memory at the start of the episodes that were last begun."""
        return self.first_memory.clone()

    def _first_memory(self) -> Tensor:
        state = torch.zeros_like(self.policy_state)
        for name, value in self.start.memory.items():
            state[:, self.controller.slots[name]] = value
        return state

    def memory(self, name: str) -> Tensor:
        """What an observation term last kept under this name."""
        slots = self.controller.slots
        require(name in slots, f"No observation keeps {name!r} in memory. Add the one that does.")
        return self.policy_state[:, slots[name]]

    def push(self, velocity: Tensor) -> None:
        """Add to the base's velocity: worlds × 3 in the world frame, then 3 of spin in its own."""
        self.sim.push(velocity, self.scene.root[1].start)

    def held_targets(self) -> Tensor:
        """The present targets, as `step_targets` takes them."""
        defaults = self.controller.default_ctrl.repeat(self.num_envs, 1)
        return defaults.index_copy(1, self._simulated, self.target)

    def step(self, action: Tensor) -> Step:
        with torch.inference_mode():
            (target,) = self.stages["act"](action)
        return self.step_targets(target)

    def step_targets(self, target: Tensor) -> Step:
        """Step with targets for all the robot's actuators, as a policy file gives them."""
        # Inference mode makes the many small operations cheaper, but autograd would refuse its tensors.
        step = Step(*(part.clone() for part in self._advance(target)))
        self.observation = step.observation
        return step

    def _act(self, action: Tensor) -> tuple[Tensor]:
        target, state = self.controller.act(self.sensors, self.policy_state, action)
        previous = self.memory(LAST_ACTION)
        self.action_change.copy_(state[:, : previous.shape[1]] - previous)
        self.policy_state.copy_(state)
        return (target,)

    @torch.inference_mode()
    def _advance(self, target: Tensor) -> Step:
        self.random.advance()
        self._call("across_worlds")
        (diverged,) = self.stages["drive"](target)
        terms, causes, truncated, broken, done = self.stages["judge"](diverged)
        if not self._can_skip(broken):
            faults = ~torch.cat([terms, self.observation], 1).isfinite()
            self.metrics.add_non_finite(faults & ~diverged[:, None])
            self.observation = self.observation.masked_fill(broken[:, None], 0)
            terms = terms.masked_fill(broken[:, None], 0)
        self.endings = dict(zip(self.task.endings, causes.unbind(1), strict=False))
        self.metrics.add(terms, causes[:, :-1].T, broken, done, self.episode_steps)
        final = self.observation
        if not self._can_skip(done):
            self.reset(done)
        return Step(self.observation, terms.sum(1), self.terminated, truncated, final, ~broken)

    def _drive(self, target: Tensor) -> tuple[Tensor]:
        """Returns the worlds whose physics diverged."""
        self._call("before_physics")
        controls = self._delay_line(target.index_select(1, self._simulated))
        self._call("actuate", controls)
        diverged = torch.zeros_like(self.terminated)
        for part in controls.split(1, 1) if self._hooks.between_substeps else [controls]:
            self._call("before_substep")
            self._call("actuate_substep", part[:, 0])
            diverged = diverged | self.sim.step(part)
            self.forget_state()
        self.episode_steps += 1
        return (diverged,)

    def _judge(self, diverged: Tensor) -> tuple[Tensor, ...]:
        """Worlds × rewards, worlds × terminations with a spare column, and which are truncated, broken and done."""
        terms = self._weighted_rewards()
        causes = torch.stack([*self._each("termination", self.task.endings), diverged], 1)
        self._call("after_rewards")
        self.observation = self._observe()
        broken = diverged | ~(self.observation.sum(1) + terms.sum(1)).isfinite()
        self.terminated = causes.any(1) | broken
        truncated = self.episode_steps >= self.episode_limit
        for finished in self._call("finished"):
            truncated = truncated if finished is None else truncated | finished
        truncated = truncated & ~self.terminated
        done = self.terminated | truncated if self.auto_reset else broken
        return terms, causes & ~broken[:, None], truncated, broken, done

    def _can_skip(self, mask: Tensor) -> bool:
        """Whether the mask is known to be empty. Never where finding out would stall a device."""
        return self.sim.on_host and not mask.any()

    def _weighted_rewards(self) -> Tensor:
        """Worlds × rewards."""
        rewards = self.task.rewards
        fixed = self.constant([reward.weight * (not reward.ramped) for reward in rewards.values()])
        ramped = self.constant([reward.weight * reward.ramped for reward in rewards.values()])
        values = self._each("reward", {name: reward.function for name, reward in rewards.items()})
        return torch.stack(list(values), 1).float() * ((fixed + self.penalty_scale * ramped) * self.dt)

    def _each(self, kind: str, terms: dict[str, Any]) -> Iterator[Any]:
        for name, term in terms.items():
            self.random.term = f"{kind} {name}"
            yield self.call_term(term)
        self.random.term = ""

    def call_term(self, term: Any) -> Any:
        return term(self)

    def _call(self, hook: str, *arguments: Any) -> list[Any]:
        return self._hooks.call(hook, self, *arguments)

    def reset(self, mask: Tensor) -> None:
        """Begin a new episode in the masked worlds. The others are left exactly as they are."""
        self.stages["reset"](mask)

    def _reset(self, mask: Tensor) -> tuple[()]:
        rows = mask[:, None]
        sensors = self.sensors
        memories = self.policy_state.clone(), self._unseen_state.clone()
        self._restart(mask)
        self.first_memory = self._first_memory().where(rows, self.first_memory)
        overwrite(self.policy_state, mask, self.first_memory)
        self.observation = self._observe().where(rows, self.observation)
        overwrite(self.policy_state, ~mask, memories[0])
        overwrite(self._unseen_state, ~mask, memories[1])
        self.sensors = {name: new.where(rows, sensors[name]) for name, new in self.sensors.items()}
        return ()

    def _restart(self, mask: Tensor) -> None:
        scene = self.scene
        self.random.advance(mask)
        qpos = self.constant(scene.start_qpos.tolist()).repeat(self.num_envs, 1)
        self.start = Start(scene, qpos, self._usual)
        self._call("reset", mask)
        for name, values in self.start.params.items():
            overwrite(self.buffer(_MODEL + name, *values.shape[1:]), mask, values)
        if self.start.params:
            self.sim.set_params(mask, self.start.params)
        self.sim.place(mask, self.start.qpos, self.start.qvel)
        self.forget_state()
        self.episode_steps.masked_fill_(mask, 0)
        self._delay_line.reset(mask)
        # A motor holds the angle that it starts at. Motors come first among both joints and actuators.
        motors = len(self.task.robot.motors)
        others = self.controller.default_ctrl[motors:].expand(self.num_envs, -1)
        held = torch.cat([self.state.joint_pos[:, :motors], others], 1)
        overwrite(self.target, mask, held.index_select(1, self._simulated))

    def _usual(self, field: str) -> Tensor:
        if field not in self.usual_params:
            raise unknown("field that `vary` asked for:", field, self.usual_params)
        return self.usual_params[field].clone()

    def _sense(self) -> Sensors:
        names = self.task.robot.sensors
        sensors: Sensors = {name: getattr(self.state, _SENSORS.get(name, name)).clone() for name in names}
        self._call("sense", sensors)
        return sensors

    def _observe(self) -> Tensor:
        """Read the sensors, and move the policy's memory on."""
        self.sensors = self._sense()
        observation, state = self.controller.observe(self.sensors, self.policy_state)
        privileged = [signal.value for signal in self._each("observation", self.task.privileged)]
        self._unseen_state.copy_(self.policy_state)
        self.policy_state.copy_(state)
        return torch.cat([observation, *privileged], 1).float()

    def get_state(self) -> Snapshot:
        """All that makes each world what it is: its state, its buffers, and which physics it has."""
        buffers = {name: self.buffers[name] for name in self.worlds_buffers}
        return snapshots.take(self.sim, buffers, physics=self.physics_rows, counter=self.random.counter)

    def set_state(self, moment: Snapshot) -> None:
        """Make each world the same row of `moment`, which may have come from any world of this task and seed."""
        moment = {name: value.to(self.device) for name, value in moment.items()}
        for name in self.worlds_buffers:
            self.buffers[name].zero_()
        for name, value in snapshots.buffers_of(moment).items():
            self.buffer(name, *value.shape[1:]).copy_(value)
        self._restore_params(moment["physics"])
        snapshots.restore(self.sim, moment)
        self.random.set_counter(moment.get("counter", self.random.counter))
        self.forget_state()
        self.policy_state.copy_(self._unseen_state)
        self.observation = self._observe()

    def _restore_params(self, rows: Tensor) -> None:
        moved = rows is not self.physics_rows and not torch.equal(rows, self.physics_rows)
        self.physics_rows = rows
        if moved:
            self.usual_params = {name: values.index_select(0, rows) for name, values in self._varied.items()}
        params = dict(self.usual_params) if moved else {}
        params |= {name: self.buffers[_MODEL + name] for name in self.start.params}
        if params:
            self.sim.set_params(torch.ones_like(self.terminated), params)

    def take_statistics(self) -> dict[str, float]:
        """Metrics since the last call. This waits for the device."""
        overflows = {f"overflow/{name}": float(count) for name, count in self.sim.take_overflows().items()}
        metrics = self.metrics.take() | overflows
        for own in self._call("statistics"):
            metrics |= own
        return metrics

    def curricula(self) -> list[Tensor]:
        return [buffer for buffers in self._call("curricula") for buffer in buffers]

    def set_curricula(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self.curricula(), values, strict=True):
            buffer.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "sim": self.sim.state_dict(),
            "counter": self.random.counter.clone(),
            "buffers": {name: buffer.clone() for name, buffer in self.buffers.items()},
            "sensors": self.sensors,
            "observation": self.observation,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, buffer in self.buffers.items():
            if name not in state["buffers"] and not name.startswith(_MODEL):
                buffer.zero_()
        for name, saved in state["buffers"].items():
            self.buffers.setdefault(name, torch.empty_like(saved, device=self.device)).copy_(saved)
        self._restore_params(self.physics_rows)
        self.sim.load_state_dict(state["sim"])
        self.random.set_counter(state.get("counter", self.random.counter))
        self.sensors = {name: value.to(self.device) for name, value in state["sensors"].items()}
        self.observation = state["observation"].to(self.device)
        self.forget_state()

    # Earlier names.
    moment = get_state
    return_to = set_state
    truth = property(lambda self: self.state)
    feet = property(lambda self: self._layout.feet)
    ankle_height = property(lambda self: float(self._layout.ankle_heights[0]))
