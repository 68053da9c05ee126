"""Trains a grounder from simulated pictures and made-up sentences, and writes it down for the policy file."""

import base64
import colorsys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from twinstep.env.adapters.chunked import Worlds
from twinstep.env.environment import Env
from twinstep.env.goals import props
from twinstep.env.goals.agenda import agenda_of, stage
from twinstep.env.goals.tidying import THINGS, Tidying, Wording
from twinstep.errors import require, require_positive
from twinstep.export.graph import to_onnx
from twinstep.learn import distributed
from twinstep.learn.base import seeded_initialisation
from twinstep.learn.collector import Collector
from twinstep.learn.optimiser import Optimiser
from twinstep.sim.cameras import Views, camera_names
from twinstep.taskfile.schema import COLOURS
from twinstep.vla.grounding.networks import Finder, Tagger
from twinstep.vla.grounding.sentences import Sentences
from twinstep.vla.learner import FlowLearner
from twinstep.vla.model import FlowPolicy
from twinstep.vla.pointed import recoloured, tint_tables
from twinstep.vla.replay_buffer import ReplayBuffer
from twinstep_deploy.arm import grounding
from twinstep_deploy.arm.grounding import KINDS, MAX_TOKENS, STRIDE
from twinstep_deploy.arm.sentences import DEFAULT_ENCODER, SentenceEncoder
from twinstep_deploy.arm.siglip import DEFAULT_MODEL, shared_siglip

SIZE = 224
_CROP = 80
_PLAIN_COLOURS = ("white", "black", "grey", "brown")
_HUES = 12
_TO_BAR = (
    props.HANDLE_DEPTH / 2 + props.WALL
)  # a drawer's mark is on its handle's bar, which shows its colour
_BAR_TOP = props.rim(THINGS.all[-1]) - 0.02
_HEIGHTS = (THINGS.all[0].size[2], THINGS.all[2].size[2], 0.0, 0.0, _BAR_TOP, _BAR_TOP)


@dataclass(frozen=True)
class GroundSettings:
    encoder: str = DEFAULT_ENCODER
    """Whose token states the tagger reads."""
    siglip: str = DEFAULT_MODEL
    updates: int = 130
    """After each picture of all worlds."""
    sentences: int = 4
    """New ones for each picture."""
    batch_size: int = 24
    learning_rate: float = 3e-3
    buffer_megabytes: int = 400
    steps: int = 2048
    """Pictures in a default run, for each 128 worlds."""

    def __post_init__(self) -> None:
        require_positive(
            self, "updates", "sentences", "batch_size", "learning_rate", "buffer_megabytes", "steps"
        )


def wording_of(env: Env) -> Wording:
    table = next((event for event in env.task.events.values() if isinstance(event, Tidying)), None)
    require(table, "A grounder is trained on a task such as so101-tidy.")
    assert table
    return table.catalogue


class Grounding(FlowLearner):
    """The policy itself is left as it is."""

    def __init__(
        self, settings: GroundSettings, policy: FlowPolicy, env: Env, device: torch.device, seed: int
    ) -> None:
        super().__init__(policy, device, seed)
        self.settings = settings
        self._encoder = SentenceEncoder(settings.encoder)
        self._worlds = Worlds(env, env.backend, camera_names(env.task.robot)[:1], SIZE)
        wording_of(env)
        with seeded_initialisation(seed):
            self.networks = _networks(self._encoder).to(device)
        self.optimiser = Optimiser(self.networks.parameters(), settings.learning_rate, max_norm=1.0)
        self.parts |= {"grounder": self.networks, "optimiser": self.optimiser}
        self._pictures = ReplayBuffer(settings.buffer_megabytes)
        self._sentences = ReplayBuffer(settings.buffer_megabytes)

    def iterate(self, collector: Collector) -> None:
        settings = self.settings
        self._collect()
        self.lower_rate(self.optimiser, settings.learning_rate, 0.02)
        for _ in range(settings.updates):
            finding = self._finder_loss(*self._pictures.sample(settings.batch_size, self.random))
            tagging = self._tagger_loss(*self._sentences.sample(settings.batch_size, self.random))
            self.optimiser.step(finding + tagging)
            self.note(loss=finding, tagging=tagging)
        self.steps += self._worlds.num_envs * distributed.size()

    @torch.no_grad()
    def _collect(self) -> None:
        env = self._worlds.env
        env.reset(torch.ones_like(env.terminated))
        tint_tables(env)
        views = self._worlds.views()
        marks, kinds = _marks(env)
        pixels = (views.project(marks)[:, 0] + 1) * SIZE / 2
        self._pictures.add(*(part.to(self.device) for part in (views.images[:, 0], pixels, kinds)))
        source = Sentences(wording_of(env), self._encoder.vocabulary(), int(self.random.integers(1, 2**31)))
        count = self.settings.sentences * env.num_envs
        tokens = torch.zeros(
            count, MAX_TOKENS, self.networks["tagger"].entry.in_features, dtype=torch.float16
        )
        tags = torch.full((count, MAX_TOKENS), -1)
        verbs = torch.zeros(count, dtype=torch.long)
        for row in range(count):
            example = source.draw()
            states, spans = self._encoder.tokens(example.sentence)
            tokens[row, : len(states)] = torch.from_numpy(states[:MAX_TOKENS])
            own = [example.tags[start] if end > start else 0 for start, end in spans[:MAX_TOKENS]]
            tags[row, : len(own)] = torch.tensor(own)
            verbs[row] = example.verb
        self._sentences.add(*(part.to(self.device) for part in (tokens, tags, verbs)))

    def _tagger_loss(self, tokens: Tensor, tags: Tensor, verbs: Tensor) -> Tensor:
        noisy = tokens.float() + 0.25 * self.random.normal(*tokens.shape) * (tags >= 0)[..., None]
        said, tagged = self.networks["tagger"](noisy)
        return functional.cross_entropy(said, verbs) + 3 * functional.nll_loss(
            tagged.transpose(1, 2), tags, ignore_index=-1
        )

    def _finder_loss(self, images: Tensor, pixels: Tensor, kinds: Tensor) -> Tensor:
        """On a crop about one thing, recoloured, so that a colour says nothing of a kind."""
        rows = torch.arange(len(images), device=self.device)
        about = pixels[rows, (self.random.uniform(*kinds.shape) * (kinds >= 0)).argmax(1)]
        corner = (
            (about - _CROP / 2 + self.random.around_zero(len(rows), 2, reach=24))
            .clamp(0, SIZE - _CROP)
            .long()
        )
        span = torch.arange(_CROP, device=self.device)
        crops = images[
            rows[:, None, None], (corner[:, 1:] + span)[:, :, None], (corner[:, :1] + span)[:, None]
        ]
        logits, shifts = self.networks["finder"].logits(recoloured(crops, self.random))
        centres = torch.arange(_CROP // STRIDE, device=self.device) + 0.5
        grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))
        offsets = ((pixels - corner[:, None]) / STRIDE)[..., None, None] - grid
        near = (-offsets.square().sum(2) / 2).exp() * (kinds >= 0)[..., None, None]
        wanted = torch.einsum(
            "ntk,ntyx->nkyx", functional.one_hot(kinds.clamp(min=0), len(KINDS)).float(), near
        )
        present = functional.binary_cross_entropy_with_logits(logits, wanted.clamp(max=1), reduction="sum")
        misplaced = ((shifts[:, None] - offsets).abs().sum(2) * near * (near > 0.3)).sum()
        return torch.div(present + misplaced, near.sum() + 1)


def _networks(encoder: SentenceEncoder) -> Any:
    return nn.ModuleDict({"finder": Finder(), "tagger": Tagger(encoder(["a"]).shape[1])})


def _marks(env: Env) -> tuple[Tensor, Tensor]:
    """A spot on each thing that shows its colour, and its kind, or −1 for one that is parked."""
    things = stage(env).table.all
    kinds = env.constant(
        [KINDS.index(x.shape.replace("drawer", "closed drawer")) for x in agenda_of(env).things.all],
        torch.long,
    )
    kinds = kinds + (things.drawn_out > things.travel / 2)
    before = (things.half[..., 0] + props.WALL + props.HANDLE_DEPTH / 2 + _TO_BAR) * things.is_a("drawer")
    places = things.pos[..., :2] - before[..., None] * things.heading
    marks = torch.cat([places, env.constant(_HEIGHTS)[kinds][..., None]], 2)
    return marks, kinds.where(things.pos[..., 0] > 0, -1)


def _to_table(views: Views, height: float) -> list[list[float]]:
    """The homography from the picture to a level plane."""
    camera = views.position[0, 0]
    to_ray = views.rotation[0, 0] * torch.stack(
        [1 / views.focal[0], -1 / views.focal[0], -camera.new_ones(())]
    )
    matrix = torch.cat([camera[:2, None] * to_ray[2] + (height - camera[2]) * to_ray[:2], to_ray[2:]])
    return matrix.tolist()


def grounder_record(settings: GroundSettings, weights: dict[str, Tensor], env: Env) -> dict[str, Any]:
    """What `twinstep_deploy.arm.grounding.Grounder` is built from."""
    wording = wording_of(env)
    networks = _networks(SentenceEncoder(settings.encoder))
    networks.load_state_dict(weights)
    camera = camera_names(env.task.robot)[0]
    views = Worlds(env, "cpu", (camera,), SIZE).views()
    tokens = torch.ones(2, MAX_TOKENS, networks["tagger"].entry.in_features)
    graphs = {
        "finder": to_onnx(
            networks["finder"],
            (torch.zeros(2, SIZE, SIZE, 3, dtype=torch.uint8),),
            ["image"],
            ["chances", "shifts"],
        ),
        "tagger": to_onnx(networks["tagger"], (tokens,), ["tokens"], ["verbs", "tags"]),
    }
    siglip = shared_siglip(settings.siglip)
    nouns = [
        (kind, noun) for kind, own in (wording.nouns | {"other": wording.other_nouns}).items() for noun in own
    ]
    colours = (*wording.colours, *_PLAIN_COLOURS)
    # Unnamed patches round the colour wheel show what a word would suit better than anything on the table.
    patches = [
        *(COLOURS[name] for name in colours),
        *(colorsys.hsv_to_rgb(n / _HUES, 0.9, 0.9) for n in range(_HUES)),
    ]
    vectors = {
        "nouns": [siglip.read(grounding.NOUN_PROMPT.format(noun)) for _, noun in nouns],
        "colour_words": [siglip.read(grounding.COLOUR_PROMPT.format(name)) for name in colours],
        "patches": [siglip.look(255 * np.array(patch, np.float32)) for patch in patches],
    }
    record = {
        "format": grounding.FORMAT,
        "camera": camera,
        "size": SIZE,
        "encoder": settings.encoder,
        "siglip": settings.siglip,
        "to_table": [_to_table(views, height) for height in _HEIGHTS],
        "base": env.scene.arm.point(torch.zeros(3))[:2].tolist(),
        "beyond": [_TO_BAR * kind.endswith("drawer") for kind in KINDS],
        "noun_kinds": [kind for kind, _ in nouns],
        **{name: grounding.pack(np.stack(rows)) for name, rows in vectors.items()},
        **{name: base64.b64encode(graph.SerializeToString()).decode() for name, graph in graphs.items()},
    }
    return record | {"sha256": grounding.checksum(record)}
