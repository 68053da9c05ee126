"""LeRobot's own policies, shrunken, and saved by LeRobot itself."""

import contextlib
import importlib
import json

import torch

BACKBONE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
STATE = "observation.state"


def tiny_backbone(folder):
    """The real one's processor, with one vision layer and two text layers."""
    from transformers import AutoConfig, AutoProcessor

    config = AutoConfig.from_pretrained(BACKBONE)
    for name, value in {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}.items():
        setattr(config.vision_config, name, value)
    config.vision_config.num_attention_heads = 2
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16}
    for name, value in (sizes | {"num_attention_heads": 4, "num_key_value_heads": 2}).items():
        setattr(config.text_config, name, value)
    config.dtype = config.text_config.dtype = config.vision_config.dtype = torch.float32
    config.save_pretrained(folder)
    AutoProcessor.from_pretrained(BACKBONE).save_pretrained(folder)
    return folder


@contextlib.contextmanager
def shrunken_paligemma(monkeypatch):
    """LeRobot has no small π0, and writes its sizes into its code. These are changed there, and nothing else is."""
    from transformers import PaliGemmaConfig

    for kind in ("pi0", "pi05"):
        module = importlib.import_module(f"lerobot.policies.{kind}.modeling_{kind}")
        whole = module.PaliGemmaForConditionalGenerationWithPiGemma

        def sizes(variant, module=module):
            return module.GemmaConfig(32 if variant == "gemma_2b" else 16, 2, 32, 8, 1, 8)

        def build(config: PaliGemmaConfig, whole=whole):
            vision = config.vision_config
            vision.hidden_size = vision.intermediate_size = vision.projection_dim = 32
            vision.num_hidden_layers = 1
            vision.num_attention_heads = 2
            return whole(config=config)

        monkeypatch.setattr(module, "get_gemma_config", sizes)
        monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", build)
    yield


def save_policy(
    folder, kind, backbone, cameras, sizes, shape=(16, 16), spread=0.5, statistics=True, **changes
):
    """With random weights. `backbone` also lends π0 its tokenizer, since PaliGemma's needs an account."""
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

    inputs = {
        f"observation.images.{name}": PolicyFeature(FeatureType.VISUAL, (3, *shape)) for name in cameras
    }
    inputs[STATE] = PolicyFeature(FeatureType.STATE, (sizes[0],))
    own = {"vlm_model_name": str(backbone), "resize_imgs_with_padding": (64, 64), "num_steps": 4}
    if kind != "smolvla":
        own = {"text_tokenizer_name": str(backbone), "image_resolution": (28, 28), "num_inference_steps": 4}
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (sizes[1],))}
    own |= {"chunk_size": 6, "n_action_steps": 4, "device": "cpu"} | changes
    config = make_policy_config(kind, input_features=inputs, output_features=outputs, **own)
    torch.manual_seed(0)
    policy = get_policy_class(kind)(config)
    stats = {}
    for key, size in zip((STATE, "action"), sizes, strict=True):
        mean = spread * torch.linspace(-0.2, 0.2, size)
        stats[key] = {"mean": mean, "std": spread + 0 * mean, "q01": mean - spread, "q99": mean + spread}
    for part in (policy, *make_pre_post_processors(config, dataset_stats=stats if statistics else None)):
        part.save_pretrained(folder)
    return folder


def lerobot_answer(folder, images, state, sentences, noise):
    """By LeRobot's own loaders and sampler, as far as it would play. `images` are bytes, by camera."""
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    policy = get_policy_class(json.loads((folder / "config.json").read_text())["type"]).from_pretrained(
        folder
    )
    before, after = make_pre_post_processors(policy.config, pretrained_path=folder)
    batch = {
        f"observation.images.{name}": torch.tensor(x).permute(0, 3, 1, 2) / 255 for name, x in images.items()
    }
    batch = before(batch | {STATE: torch.tensor(state), "task": list(sentences)})
    chunk = policy.predict_action_chunk(batch, noise=torch.tensor(noise))
    return after(chunk)[:, : policy.config.n_action_steps].numpy()
