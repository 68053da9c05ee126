"""Turns instructions into vectors with a pretrained sentence encoder, in training and on the robot alike."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime

from twinstep_deploy.arm.orders import ORDERS, encode_orders
from twinstep_deploy.errors import TwinstepError, missing_extra
from twinstep_deploy.policy import Array, one_thread

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_CHARACTERS = 2000
_MAX_TOKENS = 256
_FILES = ("tokenizer.json", "onnx/model.onnx")


class SentenceEncoder:
    """`source` is a name on the Hugging Face hub, or a folder with the same two files."""

    def __init__(self, source: str = DEFAULT_ENCODER) -> None:
        try:
            from huggingface_hub import hf_hub_download
            from tokenizers import Tokenizer
        except ImportError as error:
            raise missing_extra("vla", error) from error
        try:
            local = Path(source).is_dir()
            words, model = (
                str(Path(source, name)) if local else hf_hub_download(source, name) for name in _FILES
            )
            self._tokenizer = Tokenizer.from_file(words)
            self._session = onnxruntime.InferenceSession(model, one_thread(), ["CPUExecutionProvider"])
        except Exception as error:  # the three libraries' errors share no narrower base class
            raise TwinstepError(
                f"Cannot load the sentence encoder {source!r:.200} ({type(error).__name__}). Name a model on "
                f"the Hugging Face hub, or a folder, that has {' and '.join(_FILES)}."
            ) from error
        self._embed = lru_cache(4096)(self._embed_one)

    def __call__(self, sentences: Sequence[str]) -> Array:
        """One row of unit length each."""
        return np.stack([self._embed(sentence) for sentence in sentences])

    def vocabulary(self) -> list[str]:
        return list(self._tokenizer.get_vocab())

    def tokens(self, sentence: str) -> tuple[Array, list[tuple[int, int]]]:
        """Each token's state, and where it begins and ends in the sentence."""
        check_instruction(sentence)
        encoded = self._tokenizer.encode(sentence)  # padded, if the tokenizer's file says so
        count = min(sum(encoded.attention_mask), _MAX_TOKENS)
        tokens = np.array(encoded.ids, np.int64)[np.array(encoded.attention_mask, bool)][None, :count]
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
        states = self._session.run(
            None, {each.name: inputs[each.name] for each in self._session.get_inputs()}
        )
        return states[0][0], encoded.offsets[:count]

    def _embed_one(self, sentence: str) -> Array:
        mean: Array = self.tokens(sentence)[0].mean(0)
        return mean / np.linalg.norm(mean)


def open_encoder(source: str) -> Callable[[Sequence[str]], Array]:
    return encode_orders if source == ORDERS else SentenceEncoder(source)


def check_instruction(sentence: object) -> str:
    if not isinstance(sentence, str) or not sentence.strip() or len(sentence) > MAX_CHARACTERS:
        raise TwinstepError(f"An instruction must be text of 1 to {MAX_CHARACTERS} characters.")
    return sentence
