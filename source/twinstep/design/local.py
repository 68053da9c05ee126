"""A model run in this process, by greedy decoding under the schema."""

import inspect
import logging
import warnings
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from transformers.cache_utils import DynamicLayer

from twinstep.design.model import BadReplyError, Message, Schema, read_reply
from twinstep.errors import TwinstepError, require

log = logging.getLogger("twinstep")
MAX_REPLY_TOKENS = 1024
_KEPT_PROMPTS = 2
_SPARE_TOKENS = 256
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""As in the prompts' examples. Spacing that is fixed need not be decoded."""


class LocalModel:
    def __init__(self, name: str) -> None:
        self.name = name
        log.info("Loading %s.", name)
        self._tokenizer, self._network = _load(name)
        self._words = llguidance.hf.from_tokenizer(self._tokenizer)
        self._caches: dict[str, tuple[list[int], Any]] = {}
        # transformers is renaming this argument.
        renamed = "cache" in inspect.signature(self._network.forward).parameters
        self._cache_name = "cache" if renamed else "past_key_values"

    @torch.inference_mode()
    def reply(self, messages: list[Message], schema: Schema) -> Any:
        text = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        start = len(tokens)
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, overrides=_SPACING)  # type: ignore[arg-type]
        matcher = llguidance.LLMatcher(self._words, grammar, log_level=0)
        while not matcher.is_stopped() and len(tokens) - start < MAX_REPLY_TOKENS:
            # What the schema forces joins the next pass, so only a real choice costs one.
            chosen = matcher.compute_ff_tokens() or [self._choose(matcher, messages[0]["content"], tokens)]
            matcher.consume_tokens(chosen)
            tokens += chosen
        require(not matcher.is_error(), f"{self.name} cannot follow the schema: {matcher.get_error():.200}")
        try:
            return read_reply(self._tokenizer.decode(tokens[start:], skip_special_tokens=True), schema)
        except BadReplyError as error:
            raise TwinstepError(f"{self.name} gave no usable reply: {error}. Try another model.") from error

    def _choose(self, matcher: llguidance.LLMatcher, rules: str, tokens: list[int]) -> int:
        allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8).nonzero()[:, 0]
        if len(allowed) == 1:
            return int(allowed[0])
        return int(allowed[self._logits(rules, tokens)[allowed].argmax()])

    def _logits(self, rules: str, tokens: list[int]) -> torch.Tensor:
        """Of the next token. What the last prompt with these rules began with is not computed again."""
        seen, cache = self._caches.pop(rules, ([], None))
        pairs = enumerate(zip(seen, tokens[:-1], strict=False))
        shared = next((index for index, (old, new) in pairs if old != new), min(len(seen), len(tokens) - 1))
        if shared < len(seen) and all(isinstance(layer, _RoomyLayer) for layer in cache.layers):
            cache.crop(shared - len(seen))
        elif (
            shared < len(seen) or cache is None
        ):  # a sliding window or a recurrent state cannot be wound back
            shared = 0
            cache = transformers.DynamicCache(config=self._network.config)
            cache.layers = [_RoomyLayer() if type(x) is DynamicLayer else x for x in cache.layers]
        fresh = torch.tensor([tokens[shared:]], device=self._network.device)
        output = self._network(input_ids=fresh, use_cache=True, logits_to_keep=1, **{self._cache_name: cache})
        self._caches[rules] = (list(tokens), cache)
        if len(self._caches) > _KEPT_PROMPTS:
            del self._caches[next(iter(self._caches))]
        logits: torch.Tensor = output.logits[0, -1].cpu()
        return logits


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    """Appends in place. Its parent copies the whole cache for each token."""

    keys: torch.Tensor
    values: torch.Tensor
    _stores: tuple[torch.Tensor, ...] = ()

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if not self._stores or end > self._stores[0].shape[2]:
            kept = [x[:, :, :start] for x in self._stores or (keys, values)]
            room = (0, 0, 0, end - start + _SPARE_TOKENS)
            self._stores = tuple(torch.nn.functional.pad(x, room) for x in kept)
        for store, new in zip(self._stores, (keys, values), strict=True):
            store[:, :, start:end] = new
        self.keys, self.values = (store[:, :, :end] for store in self._stores)
        return self.keys, self.values


class _PackedLinear(torch.nn.Module):
    """Weights in float16 and sums in float32: half the memory of float32, and quick for a few tokens."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.float(), bias)

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


def _load(name: str) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="auto", trust_remote_code=False, use_safetensors=True
        )
    except Exception as error:  # the hub's and the library's errors share no narrower base class
        raise TwinstepError(
            f"Cannot load the model {name!r:.200} ({type(error).__name__}). Name one on the Hugging Face hub "
            "or a folder, with safetensors weights, or give a server's --endpoint."
        ) from error
    require(tokenizer.chat_template, f"{name} has no chat template. Use an instruction-tuned model.")
    network.eval().requires_grad_(False)
    if torch.cuda.is_available():
        return tokenizer, network.cuda()
    if torch.backends.quantized.engine in ("x86", "fbgemm"):
        _pack(network)
    return tokenizer, network.float()


def _pack(module: torch.nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is torch.nn.Linear:
            with warnings.catch_warnings(action="ignore"):
                setattr(module, name, _PackedLinear(child))
        else:
            _pack(child)
