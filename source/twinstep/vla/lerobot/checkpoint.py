"""What a LeRobot folder or hub repository says of its policy, read and checked without loading it."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from twinstep.errors import TwinstepError, require
from twinstep.text import read_text
from twinstep.vla.dataset.layout import ACTION, STATE
from twinstep.vla.lerobot.families import FAMILIES

OWN_NOTES = "twinstep.json"
_PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")
_MAX_JSON_BYTES = 1 << 26
# With any of these, an answer is no longer a function of one observation that the flow alone decides.
_UNSUPPORTED = (
    *("adapt_to_pi_aloha", "use_relative_actions", "use_peft"),
    *("use_visual_memory", "use_proprioceptive_memory"),
)
_STEPS = (
    *("rename_observations_processor", "to_batch_processor", "tokenizer_processor", "device_processor"),
    *("normalizer_processor", "unnormalizer_processor", "relative_actions_processor"),
    *("absolute_actions_processor", "smolvla_new_line_processor", "pi0_new_line_processor"),
    "pi05_prepare_state_tokenizer_processor_step",
)


class Checkpoint:
    def __init__(self, source: str) -> None:
        local = Path(source).is_dir()
        self.source = str(Path(source).resolve()) if local else source
        absent = f"There is no policy file or run folder {source}."
        require(
            local or not Path(source).is_absolute(),
            f"The LeRobot policy {source} is gone, and this run keeps only what it trained. Put it back.",
        )
        require(
            importlib.util.find_spec("lerobot"),
            (f"{source} is a LeRobot policy, which" if local else f"{absent} A LeRobot policy from the hub")
            + " needs the lerobot extra and Python 3.12. In the checkout run `make lerobot`, and use "
            ".venv-lerobot/bin/twinstep.",
        )
        self.config = self.read("config.json")
        require(self.config or local, f"{absent} Nor can a policy of that name be fetched from the hub.")
        kind = self.config.get("type")
        require(
            isinstance(kind, str) and kind in FAMILIES,
            f"{source} is a policy of type {kind!r:.40}. Use one of: {', '.join(FAMILIES)}.",
        )
        self.family = FAMILIES[str(kind)]
        for name in _UNSUPPORTED:
            require(
                not self.config.get(name), f"{source} sets {name}, which twinstep cannot run. Use another."
            )
        try:
            self._read_shapes()
            self._read_processors()
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise TwinstepError(f"The configuration of {source} is damaged ({error!r:.100}).") from error

    def _read_shapes(self) -> None:
        config = self.config
        inputs = config["input_features"]
        self.images: dict[str, tuple[int, int]] = {
            key: (int(feature["shape"][1]), int(feature["shape"][2]))
            for key, feature in inputs.items()
            if feature["type"] == "VISUAL" and "empty_camera" not in key
        }
        """Rows and columns, by key."""
        self.state_size = int(inputs[STATE]["shape"][0])
        self.action_size = int(config["output_features"][ACTION]["shape"][0])
        self.chunk_size = int(config["chunk_size"])
        self.played = int(config["n_action_steps"])
        self.denoising_steps = int(config[self.family.steps_field])
        self.resolution = int(max(config[self.family.resolution_field] or (512,)))
        self.widest = (int(config["max_state_dim"]), int(config["max_action_dim"]))

    def _read_processors(self) -> None:
        """A step may be given as a class to import, so only those known by name are let through."""
        self.renamed: dict[str, str] = {}
        for file in _PROCESSORS:
            document = self.read(file)
            require(document, f"{self.source} has no {file}. Convert it with LeRobot's migration script.")
            for step in document["steps"]:
                name = step.get("registry_name") or step.get("class")
                known = step.get("registry_name") in _STEPS and not step.get("config", {}).get("enabled")
                require(
                    known, f"{self.source} has the step {name!r:.80} in {file}, which twinstep does not run."
                )
                self.renamed |= step.get("config", {}).get("rename_map", {})

    def read(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = Path(self.source, name)
        if not Path(self.source).is_absolute():
            from huggingface_hub import hf_hub_download

            try:
                path = Path(hf_hub_download(self.source, name))
            except Exception:  # the hub's errors share no narrower base class
                return {}
        if not path.is_file():
            return {}
        try:
            return dict(json.loads(read_text(path, _MAX_JSON_BYTES)))
        except (ValueError, TypeError, RecursionError) as error:
            raise TwinstepError(f"{path} is damaged. Copy it again.") from error
