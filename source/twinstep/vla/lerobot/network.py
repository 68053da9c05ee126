"""A LeRobot policy as the learners meet any flow policy. Its context is the frozen backbone's key-value cache."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint as recomputed

from twinstep.env.adapters.outside.task import Interface
from twinstep.errors import require
from twinstep.robot import Robot
from twinstep.vla.backbone import Backbone
from twinstep.vla.dataset.layout import STATE
from twinstep.vla.lerobot import loading
from twinstep.vla.lerobot.checkpoint import Checkpoint
from twinstep.vla.lerobot.families import TOKEN_MASK, TOKENS, Batch
from twinstep.vla.model import Body, FlowPolicy, ModelSettings
from twinstep.vla.plain import PlainActions
from twinstep_deploy.arm.policy import Chunking
from twinstep_deploy.arm.sentences import check_instruction

_SENTENCE_BYTES = 1024
_NUDGE = 0.1  # of a deviation of the demonstrations' actions
# What goes through the networks at once on a CPU, which bounds the memory of any batch.
_PIXELS_AT_ONCE = 1 << 20
_CONTEXT_AT_ONCE = 1 << 23
_GPU_FACTOR = 8
_SMALL_CONTEXT = 1 << 15


class PaddedActions(PlainActions):
    """The flow's chunk is longer and wider than what is played. `centre` and `scale` lead to the task's units."""

    limits: Tensor

    def __init__(self, centre: Tensor, scale: Tensor, limits: Tensor, played: int, width: int) -> None:
        super().__init__(Interface(1, width))
        self._played = played
        for name, value in {"centre": centre, "scale": scale, "limits": limits}.items():
            self.register_buffer(name, value, persistent=False)

    def nudge(self, ticks: int) -> Tensor:
        return self.scale.new_full((self.size,), _NUDGE)

    def encode(self, actions: Tensor, state: Tensor) -> Tensor:
        return functional.pad(super().encode(actions, state), (0, self.size - len(self.scale)))

    def decode(self, chunk: Tensor, state: Tensor, quicker: Tensor | float = 0.0) -> Tensor:
        return super().decode(chunk[:, : self._played, : len(self.scale)], state).clamp(*self.limits)


class _Sentences(Backbone):
    """π0.5 writes the state into its prompt, so sentences stay text until the state is known."""

    def read(self, instructions: Sequence[str]) -> Tensor:
        rows = [check_instruction(text).encode(errors="replace")[:_SENTENCE_BYTES] for text in instructions]
        content = bytearray(b"".join(row.ljust(_SENTENCE_BYTES, b"\0") for row in rows))
        return torch.frombuffer(content, dtype=torch.uint8).view(len(rows), -1)


class LeRobotPolicy(FlowPolicy):
    """Only the expert is a submodule, so that checkpoints leave out the backbone."""

    origin: Tensor
    """A digest of the frozen weights, which a run reads again from where it found them."""
    state_offset: Tensor
    state_scale: Tensor

    def __init__(
        self, settings: ModelSettings, chunking: Chunking, body: Body, wiring: loading.Wiring
    ) -> None:
        nn.Module.__init__(self)
        checkpoint = Checkpoint(settings.encoder)
        require(
            chunking.length <= checkpoint.chunk_size,
            f"{settings.encoder} answers with {checkpoint.chunk_size} ticks. Lower --model.chunk-seconds.",
        )
        self.loaded = loading.load(checkpoint, wiring)
        self._family = checkpoint.family
        self._wiring = wiring
        self._pixels = len(wiring.keys) * checkpoint.resolution**2
        config = self.loaded.policy.config
        config.n_action_steps = chunking.length
        setattr(config, self._family.steps_field, settings.denoising_steps)
        model = self.loaded.policy.model
        self.settings = dataclasses.replace(settings, hidden_dims=(model.action_out_proj.in_features,))
        self.backbone = _Sentences()
        self.expert = nn.Sequential(*map(model.get_submodule, self._family.trained)).requires_grad_()
        self.chunk_shape = (config.chunk_size, config.max_action_dim)
        self.action_size = math.prod(self.chunk_shape)
        self._connect(chunking, body)
        frozen = (x.flatten()[::1009].numpy().tobytes() for x in model.parameters() if not x.requires_grad)
        self.register_buffer("origin", torch.tensor(zlib.crc32(b"".join(frozen))))
        self.register_load_state_dict_pre_hook(_require_same_origin)  # type: ignore[no-untyped-call]

    def _connect(self, chunking: Chunking, body: Body) -> None:
        """Between the task's units and LeRobot's."""
        size = self.loaded.policy.config.action_feature.shape[0]
        centre, further = self.loaded.postprocessor(torch.tensor([[0.0], [1.0]]).expand(-1, size))
        offset = torch.tensor(chunking.units.offset or (0.0,))
        unit = torch.tensor(chunking.units.scale or (1.0,))
        limits = torch.tensor([-math.inf, math.inf])
        if isinstance(body, Robot):
            limits = torch.tensor([body.joint_range(name) for name in body.motors]).T
            require(
                chunking.units.name != "rad" or max(centre.abs().max(), further.abs().max()) < 4 * math.pi,
                f"The actions of {self.settings.encoder} are too large for radians. Add --model.units deg or lerobot.",
            )
        scale = unit * (further - centre)
        self.codec = PaddedActions(
            offset + unit * centre, scale, limits, chunking.length, self.chunk_shape[1]
        )
        scored = torch.zeros(self.chunk_shape)
        scored[: chunking.length, :size] = 1
        for name, value in {"state_offset": offset, "state_scale": unit, "scored": scored.flatten()}.items():
            self.register_buffer(name, value, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "LeRobotPolicy":
        """The backbone moves between devices with the rest."""
        self.loaded.policy._apply(fn)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def observation(self, images: Tensor, joint_pos: Tensor, sentences: Sequence[str]) -> Batch:
        """As LeRobot's preprocessor takes it."""
        batch: Batch = {STATE: (joint_pos - self.state_offset) / self.state_scale, "task": list(sentences)}
        for key, shape, image in zip(self._wiring.keys, self._wiring.shapes, images.unbind(1), strict=True):
            batch[key] = image.permute(0, 3, 1, 2) / 255
            if shape[0] != shape[1]:  # twinstep squeezes a frame into a square, where LeRobot pads it
                sides = [round(side * image.shape[1] / max(shape)) for side in shape]
                batch[key] = functional.interpolate(batch[key], sides, mode="bilinear", antialias=True)
        return batch

    @torch.no_grad()
    def perceive(self, images: Tensor, joint_pos: Tensor, instruction: Tensor) -> Tensor:
        rows = self._rows_at_once(_PIXELS_AT_ONCE, self._pixels)
        parts = zip(*(each.split(rows) for each in (images, joint_pos, instruction)), strict=True)
        return torch.cat([self._prefix(*part) for part in parts])

    def _prefix(self, images: Tensor, joint_pos: Tensor, instruction: Tensor) -> Tensor:
        """Each row has the state, which tokens are real, and every layer's keys and values."""
        from lerobot.policies.common.vla_utils import make_att_2d_masks

        policy, preprocessor, _ = self.loaded
        sentences = [
            row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in instruction.numpy(force=True)
        ]
        batch = preprocessor(self.observation(images, joint_pos, sentences))
        batch = {key: x.to(images.device) for key, x in batch.items() if isinstance(x, Tensor)}
        for key in (TOKENS, TOKEN_MASK):  # so that all rows are equally long
            batch[key] = functional.pad(
                batch[key], (0, policy.config.tokenizer_max_length - batch[key].shape[1])
            )
        state = functional.pad(batch[STATE], (0, policy.config.max_state_dim - batch[STATE].shape[1]))
        embeddings, real, flags = self._family.embed(policy, batch, state)
        _, cache = getattr(policy.model, self._family.backbone).forward(
            attention_mask=self._family.attention_mask(policy.model, make_att_2d_masks(real, flags)),
            position_ids=real.cumsum(1) - 1,
            past_key_values=None,
            inputs_embeds=[embeddings, None],
            use_cache=True,
        )
        kept = [part.flatten(1) for layer in cache.layers for part in (layer.keys, layer.values)]
        return torch.cat([state, real.float(), *kept], 1)

    def context(self, perceived: Tensor) -> Tensor:
        return perceived

    def _velocity(self, context: Tensor, point: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        if not len(context):  # LeRobot cannot reshape nothing, and ranks must still agree on a gradient
            one = (each.new_ones(1, each.shape[1]) for each in (context, point, time))
            velocity, hidden = self._denoise(*one)
            return velocity[:0], hidden[:0]
        rows = self._rows_at_once(_CONTEXT_AT_ONCE, context.shape[1])
        parts = zip(*(each.split(rows) for each in (context, point, time)), strict=True)
        if torch.is_grad_enabled() and context.shape[1] > _SMALL_CONTEXT:
            answers = [recomputed(self._denoise, *part, use_reentrant=False) for part in parts]
        else:
            answers = [self._denoise(*part) for part in parts]
        velocity, hidden = map(torch.cat, zip(*answers, strict=True))
        return velocity, hidden

    def _denoise(self, context: Tensor, point: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The cache is built anew each time, since a step with gradients leaves its graph in it."""
        from transformers import DynamicCache

        model = self.loaded.policy.model
        layers, heads, size = self._family.cache_shape(model)
        width = model.config.max_state_dim
        tokens = (context.shape[1] - width) // (1 + 2 * layers * heads * size)
        state, real, kept = context.tensor_split((width, width + tokens), 1)
        cache = DynamicCache()
        for index, layer in enumerate(kept.unflatten(1, (layers, 2, heads, tokens, size)).unbind(1)):
            cache.update(*layer.unbind(1), index)
        hidden: list[Tensor] = []
        with model.action_out_proj.register_forward_pre_hook(lambda _, inputs: hidden.extend(inputs)):
            step = self._family.denoiser(model, state)
            velocity = step(real > 0, cache, point.unflatten(1, self.chunk_shape), time[:, 0].float())
        return velocity.flatten(1), hidden[0].mean(1)

    def _rows_at_once(self, budget: int, each: int) -> int:
        return max(1, budget * (1 if self.origin.device.type == "cpu" else _GPU_FACTOR) // each)


def _require_same_origin(policy: LeRobotPolicy, state: dict[str, Any], prefix: str, *_: object) -> None:
    require(
        int(state.get(f"{prefix}origin", policy.origin)) == int(policy.origin),
        f"The weights of {policy.settings.encoder} have changed since this run began. Put them back, "
        "or use the folder `lerobot` inside the run.",
    )
