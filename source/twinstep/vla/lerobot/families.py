"""Where LeRobot's three flow policies differ. Each has a prefix, computed once, and a denoising step."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Batch = dict[str, Any]
TOKENS = "observation.language.tokens"
TOKEN_MASK = "observation.language.attention_mask"


class SmolVla:
    steps_field = "num_steps"
    resolution_field = "resize_imgs_with_padding"
    backbone = "vlm_with_expert"
    trained: tuple[str, ...] = (
        *("vlm_with_expert.lm_expert", "action_in_proj", "action_out_proj"),
        *("action_time_mlp_in", "action_time_mlp_out"),
    )
    """All that lies after the prefix, and so leaves its cache valid."""

    def cache_shape(self, model: Any) -> tuple[int, int, int]:
        """Layers, heads, and the size of each."""
        whole = model.vlm_with_expert
        return whole.num_vlm_layers, whole.num_key_value_heads, whole.config.text_config.head_dim

    def current_names(self, policy: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights

    def embed(self, policy: Any, batch: Batch, state: Tensor) -> Any:
        """Embeddings, their padding mask, and their attention flags."""
        return policy.model.embed_prefix(
            *policy.prepare_images(batch), batch[TOKENS], batch[TOKEN_MASK], state
        )

    def attention_mask(self, model: Any, square: Tensor) -> Any:
        return square

    def denoiser(self, model: Any, state: Tensor) -> Callable[..., Tensor]:
        """It takes the padding mask, the cache, the points and the times."""
        step: Callable[..., Tensor] = model.denoise_step
        return step


class Pi05(SmolVla):
    steps_field = "num_inference_steps"
    resolution_field = "image_resolution"
    backbone = "paligemma_with_expert"
    trained: tuple[str, ...] = (
        *("paligemma_with_expert.gemma_expert.model", "action_in_proj", "action_out_proj"),
        *("time_mlp_in", "time_mlp_out"),
    )

    def cache_shape(self, model: Any) -> tuple[int, int, int]:
        text = model.paligemma_with_expert.paligemma.model.language_model.config
        return text.num_hidden_layers, text.num_key_value_heads, text.head_dim

    def current_names(self, policy: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Those converted from openpi have others."""
        fixed = policy._fix_pytorch_state_dict_keys(weights, policy.config)
        return {f"model.{name.removeprefix('model.')}": value for name, value in fixed.items()}

    def embed(self, policy: Any, batch: Batch, state: Tensor) -> Any:
        return policy.model.embed_prefix(*policy._preprocess_images(batch), batch[TOKENS], batch[TOKEN_MASK])

    def attention_mask(self, model: Any, square: Tensor) -> Any:
        from lerobot.policies.common.vla_utils import prepare_attention_masks_4d

        model.paligemma_with_expert.paligemma.model.language_model.config._attn_implementation = "eager"
        return prepare_attention_masks_4d(square)


class Pi0(Pi05):
    trained = (*Pi05.trained[:3], "action_time_mlp_in", "action_time_mlp_out", "state_proj")

    def denoiser(self, model: Any, state: Tensor) -> Callable[..., Tensor]:
        return lambda *arguments: model.denoise_step(state, *arguments)


FAMILIES = {"smolvla": SmolVla(), "pi0": Pi0(), "pi05": Pi05()}
"""By the `type` in a checkpoint's config.json."""
