"""PPO on a flow policy's denoising chain, with one advantage for each chunk. The backbone stays frozen."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from twinstep.env.adapters.chunked import Worlds
from twinstep.errors import require, require_positive, require_shares, unknown
from twinstep.learn import distributed
from twinstep.learn.base import seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.networks import Head, Normaliser, hidden_layers
from twinstep.learn.optimiser import Optimiser
from twinstep.learn.ppo import advantages, standardised
from twinstep.randomness import Range
from twinstep.vla.flow import Chain, FlowNoise, FlowSde, FlowShift, Sampler
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import FlowPolicy

SAMPLERS = ("flow-sde", "flow-noise", "flow-shift")


@dataclass(frozen=True)
class SamplerSettings:
    sampler: str = "flow-sde"
    noise_level: float = 1.0
    """Flow-SDE's and Flow-Shift's."""
    noise_bounds: Range = (0.12, 0.24)
    """Of Flow-Noise's deviation."""
    entropy_weight: float = 0.005

    def __post_init__(self) -> None:
        require_positive(self, "noise_level", "noise_bounds")
        if self.sampler not in SAMPLERS:
            raise unknown("sampler", self.sampler, SAMPLERS)

    def new_sampler(self, policy: FlowPolicy) -> Sampler:
        steps = policy.settings.denoising_steps
        features = policy.settings.hidden_dims[-1]
        if self.sampler == "flow-sde":
            return FlowSde(steps, self.noise_level, policy.scored)
        if self.sampler == "flow-shift":
            return FlowShift(
                steps, self.noise_level * policy.codec.nudge(policy.chunk_shape[0]), policy.scored
            )
        return FlowNoise(steps, self.noise_bounds, features, policy.action_size, policy.scored)


@dataclass(frozen=True)
class FlowPpoSettings(SamplerSettings):
    horizon: int = 16
    """Chunks of all worlds between updates."""
    epochs: int = 4
    minibatch_size: int = 512
    gamma: float = 0.9
    gae_lambda: float = 0.6
    clip: float = 0.2
    learning_rate: float = 2e-4
    critic_learning_rate: float = 1e-3
    critic_hidden_dims: tuple[int, ...] = (128, 128)
    critic_only_iterations: int = 3
    steps: int = 120_000
    """Chunks in a default run, for each 128 worlds."""
    counts_rollouts: bool = False
    """Whether a step is a finished episode instead, as in GRPO."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "horizon", "epochs", "minibatch_size", "steps")
        require_positive(self, "learning_rate", "critic_learning_rate", "critic_hidden_dims")
        require_shares(self, "gamma", "gae_lambda", "clip")
        require(self.horizon <= 10_000, "horizon may be at most 10,000.")


class Samples(NamedTuple):
    context: Tensor
    points: Tensor
    stochastic_step: Tensor
    behaviour: Tensor
    """The chain's log-probability under the policy that drew it."""
    state: Tensor
    """What the critic sees: the task's privileged observation."""
    advantage: Tensor
    value_target: Tensor
    weight: Tensor
    ended: Tensor


class FlowPpo(FlowLearner):
    def __init__(
        self, settings: FlowPpoSettings, policy: FlowPolicy, state_size: int, device: torch.device, seed: int
    ) -> None:
        super().__init__(policy, device, seed)
        self.settings = settings
        hidden_dims = settings.critic_hidden_dims
        with seeded_initialisation(seed):
            self.sampler = settings.new_sampler(policy).to(device)
            layers = hidden_layers(state_size, hidden_dims, layer_norm=False)
            self.critic = nn.Sequential(layers, Head(hidden_dims[-1], 1), nn.Flatten(-2)).to(device)
        self.normaliser = Normaliser(state_size).to(device)
        actor = [*policy.expert.parameters(), *self.sampler.parameters()]
        self.optimiser = Optimiser(actor, settings.learning_rate, max_norm=1.0)
        self.critic_optimiser = Optimiser(
            self.critic.parameters(), settings.critic_learning_rate, max_norm=1.0
        )
        saved = ("sampler", "critic", "normaliser", "optimiser", "critic_optimiser")
        self.parts |= {name: getattr(self, name) for name in saved}

    def iterate(self, collector: Collector) -> None:
        settings = self.settings
        samples = self.collect(collector.env)
        self.lower_rate(self.optimiser, settings.learning_rate, 0.1)
        count = len(samples.weight)
        warm = self.ticks >= settings.critic_only_iterations * settings.horizon
        for _ in range(settings.epochs):
            for rows in self.random.permutation(count).split(settings.minibatch_size):
                batch = Samples(*(part[rows] for part in samples))
                value_error = (batch.weight * (self.critic(batch.state) - batch.value_target).square()).mean()
                self.critic_optimiser.step(value_error)
                self.note(value_error=value_error)
                if warm:
                    self.optimiser.step(self._actor_loss(batch))
        self.ticks += settings.horizon
        if settings.counts_rollouts:
            count = max(1, round(float(distributed.average(samples.ended.sum().float()))))
        self.steps += count * distributed.size()

    @torch.no_grad()
    def collect(self, worlds: Worlds) -> Samples:
        ticks = [self._play_chunk(worlds) for _ in range(self.settings.horizon)]
        *drawn, state, reward, terminated, truncated, final, valid = map(
            torch.stack, zip(*ticks, strict=True)
        )
        self.normaliser.update(state.flatten(0, 1))
        state = self.normaliser(state)
        value = self.critic(state)
        next_value = self.critic(self.normaliser(final))
        trace = (terminated, terminated | truncated, self.settings.gamma, self.settings.gae_lambda)
        advantage = advantages(reward.where(valid, value), value, next_value, *trace)
        weight = valid.float()
        columns = (
            *drawn,
            state,
            standardised(advantage, weight),
            advantage + value,
            weight,
            terminated | truncated,
        )
        return Samples(*(column.flatten(0, 1) for column in columns))

    def _play_chunk(self, worlds: Worlds) -> tuple[Tensor, ...]:
        policy = self.policy
        state = worlds.env.observation.to(self.device)
        seen = (worlds.views().images, worlds.joint_pos, policy.backbone.read(worlds.instructions()))
        images, angles, instruction = (part.to(self.device) for part in seen)
        context = policy.context(policy.perceive(images, angles, instruction))
        field = policy.field(context)
        chain = self.sampler.sample(field, self.random.normal(len(context), policy.action_size), self.random)
        step = worlds.play(policy.targets(chain.points[:, -1], angles).to(worlds.env.device))
        behaviour = self.sampler.log_probability(field, chain)[0]
        return (context, *chain, behaviour, state, *(part.to(self.device) for part in step[1:]))

    def log_ratio(self, batch: Samples) -> tuple[Tensor, Tensor]:
        """And the sampler's entropy."""
        chain = Chain(batch.points, batch.stochastic_step)
        new, entropy = self.sampler.log_probability(self.policy.field(batch.context), chain)
        return (new - batch.behaviour).clamp(max=10), entropy

    def _actor_loss(self, batch: Samples) -> Tensor:
        """PPO on the chain's log-probability, as in πRL (arXiv 2510.25889). Each part has a row a chunk."""
        log_ratio, entropy = self.log_ratio(batch)
        clip = self.settings.clip
        advantage = batch.advantage
        ratio = log_ratio.exp()
        # The bound of 3 is dual clipping: no one bad chunk may dominate a step.
        gain = torch.minimum(ratio.clamp(max=3) * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        self.note(divergence=(ratio - 1 - log_ratio).mean(), noise=entropy.exp(), rate=self.optimiser.rate)
        return -(batch.weight * gain).mean() - self.settings.entropy_weight * entropy
