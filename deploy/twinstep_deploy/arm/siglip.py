"""SigLIP, frozen: words and patches of colour as vectors in one space."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from twinstep_deploy.errors import TwinstepError, missing_extra
from twinstep_deploy.policy import Array

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_LEVEL = 16  # of a byte. Colours nearer than this are one, and are looked at once.


class Siglip:
    """`source` is a name on the Hugging Face hub, or a folder."""

    def __init__(self, source: str = DEFAULT_MODEL) -> None:
        try:
            import torch
            import transformers
            from huggingface_hub import hf_hub_download
            from tokenizers import Tokenizer
        except ImportError as error:
            raise missing_extra("grounding", error) from error
        self._torch = torch
        transformers.logging.set_verbosity_error()  # its configuration has token ids that it never uses
        transformers.logging.disable_progress_bar()
        try:
            words = (
                Path(source, "tokenizer.json")
                if Path(source).is_dir()
                else hf_hub_download(source, "tokenizer.json")
            )
            self._tokenizer = Tokenizer.from_file(str(words))
            model, report = transformers.SiglipModel.from_pretrained(
                source, use_safetensors=True, output_loading_info=True
            )
            if report["missing_keys"]:
                raise ValueError(report)
        except Exception as error:  # the three libraries' errors share no narrower base class
            raise TwinstepError(
                f"Cannot load SigLIP from {source!r:.200} ({type(error).__name__}). Name it on the Hugging Face "
                "hub, or give a folder with its config.json, model.safetensors and tokenizer.json."
            ) from error
        self._model = model.eval().requires_grad_(False)
        length = model.config.text_config.max_position_embeddings
        self._tokenizer.enable_truncation(length)
        self._tokenizer.enable_padding(pad_id=1, length=length)  # as it was trained
        self.read = lru_cache(4096)(self._read)
        self._look = lru_cache(4096)(self._look_at)

    def _read(self, text: str) -> Array:
        ids = self._torch.tensor([self._tokenizer.encode(text).ids])
        return unit(self._model.text_model(ids).pooler_output[0].numpy())

    def look(self, colour: Array) -> Array:
        """At a patch of one RGB colour, in bytes. A few pixels of an object, enlarged, are beyond it."""
        return self._look(tuple(np.round(np.asarray(colour) / _LEVEL).tolist()))

    def _look_at(self, levels: tuple[float, ...]) -> Array:
        size = self._model.config.vision_config.image_size
        patch = (self._torch.tensor(levels) * _LEVEL / 127.5 - 1).clamp(max=1).view(1, 3, 1, 1)
        return unit(self._model.vision_model(patch.expand(1, 3, size, size)).pooler_output[0].numpy())


@lru_cache(2)
def shared_siglip(source: str) -> Siglip:
    return Siglip(source)


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled
