"""A table on which one word is never enough to tell an object, and a new job for it at each reset."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep.env.goals import agenda, props
from twinstep.env.goals.agenda import AGENDA, FORBIDDEN, SKILLS, Agenda, agenda_of, stage
from twinstep.env.goals.layout import TABLE, Placed, in_row, on_arc, put, raise_arm
from twinstep.env.goals.plan import lane
from twinstep.env.goals.table import Things
from twinstep.env.task import TermEnv
from twinstep.env.terms.arrangement import Speaker, lit, store, unsettle_arm, worded
from twinstep.errors import require, unknown
from twinstep.taskfile.schema import COLOURS, PREDICATES, Thing, usual_size
from twinstep_deploy.arm.orders import JOBS as JOB_NAMES
from twinstep_deploy.arm.orders import Order

JOBS = dict(zip(JOB_NAMES, ("place", "place", "push", "open", "close"), strict=True))
"""With the skill of each."""
SPLITS = ("seen", "paraphrases", "pairs", "asides", "colours", "synonyms", "absent")
THINGS = Things(
    [
        *(Thing(f"{x} {n}", x, "red", usual_size(x)) for x in ("cube", "cylinder") for n in range(2)),
        *(Thing(x, x, "white", usual_size(x)) for x in ("tray", "mat", "drawer")),
    ]
)
DECLINED = "declined"
"""A buffer, which whoever drives the arm sets where the policy has said that it will not act."""
_GOALS = ("in", "on", "on", "open", "closed")
_SHARES = (0.25, 0.25, 0.25, 0.125, 0.125)
_FURNITURE_COLOURS = ("white", "black")
_LOOSE = 4
_TRAY, _MAT, _DRAWER = range(_LOOSE, _LOOSE + 3)
_ROOM_TO_PUSH = 0.06
_OUT_OF_THE_WAY = 0.09  # any lower, the fingers hide an object from the front camera
_PARKED = -0.7  # along x, where no camera looks


@dataclass(frozen=True)
class Wording:
    colours: tuple[str, ...]
    unseen_colours: tuple[str, ...]
    unseen_pairs: tuple[tuple[str, str], ...]
    nouns: dict[str, tuple[str, ...]]
    """By shape. The first is the usual one."""
    other_nouns: tuple[str, ...]
    """Of what is never on the table."""
    unseen_other_nouns: tuple[str, ...]
    unseen_synonyms: dict[str, tuple[str, ...]]
    phrasings: dict[str, tuple[str, ...]]
    """By job, with {object} and {goal}."""
    unseen_phrasings: dict[str, tuple[str, ...]]
    asides: tuple[str, ...]
    """Around an {order}, they name an {other} that is to be left alone."""
    unseen_asides: tuple[str, ...]
    refusals: tuple[str, ...]
    """Of what the policy cannot do."""


class Scene(NamedTuple):
    """One world's draws."""

    job: int
    thing: int
    target: int
    furniture: int
    other: int
    colours: list[str]
    """Of each thing."""
    sentence: str


@dataclass(frozen=True)
class Tidying(Agenda, Speaker):
    """Each colour is on a cube and a cylinder, and there is one piece of furniture. The rest is parked."""

    catalogue: Wording
    split: str = "seen"
    job: str = ""
    """Only this one."""
    phrasing: str = ""
    """In place of the job's own."""
    orders: bool = True
    """Whether training is told the job and the places, as a grounder gives them, in place of the sentence."""
    order_noise: float = 0.003
    """Of those places, in metres."""
    light_noise: float = 0.0

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise unknown("split", self.split, SPLITS)
        if self.job and self.job not in JOBS:
            raise unknown("job", self.job, JOBS)
        suits = self.split in SPLITS[:2] or JOBS.get(self.job) not in ("open", "close")
        require(suits, f"The split {self.split!r} is about objects, so it has no drawer to {self.job}.")
        require(0 <= self.light_noise < 1, "light_noise must be at least 0 and below 1.")

    @property
    def steps(self) -> int:
        return 1

    @property
    def prohibitions(self) -> int:
        return 1 + _LOOSE

    def sentences(self, env: TermEnv) -> list[str]:
        return [self.scene(int(seed)).sentence for seed in env.buffer("scene").tolist()]

    def instructions(self, env: TermEnv) -> list[str]:
        return self.true_orders(env) if self.orders else self.sentences(env)

    def true_orders(self, env: TermEnv) -> list[str]:
        return [str(Order(JOB_NAMES[int(job)], *places)) for job, *places in env.buffer("order", 5).tolist()]

    def scene(self, seed: int) -> Scene:
        """Words are drawn on the host. The table depends on the split only as far as it has to."""
        draw = random.Random(seed)
        split = self.split
        shares = _SHARES if split in SPLITS[:2] else (1, 1, 1, 0, 0)
        job = draw.choices(range(len(JOBS)), shares)[0]
        job = JOB_NAMES.index(self.job) if self.job else job
        thing, second, third, _ = draw.sample(range(_LOOSE), _LOOSE)
        furniture = (_TRAY, draw.choice((_TRAY, _MAT, _DRAWER)), _MAT, _DRAWER, _DRAWER)[job]
        colours = self._colours(draw, thing) + [draw.choice(_FURNITURE_COLOURS)] * 3
        names = [(colour, str(each.shape)) for colour, each in zip(colours, THINGS.all, strict=True)]
        if split == "absent":
            names[thing] = self._absent(draw, names, thing)
            colours[thing] = draw.choice(self._spare(names[thing][0], colours, THINGS.all[thing].shape))
        thing = _DRAWER if furniture == _DRAWER and job > 2 else thing
        target = second if JOB_NAMES[job] == "stack" else furniture
        words = self.catalogue
        phrasing = draw.choice(
            (words.unseen_phrasings if split == "paraphrases" else words.phrasings)[JOB_NAMES[job]]
        )
        named = [self._name(draw, *names[index]) for index in (thing, target, third)]
        sentence = worded(self.phrasing or phrasing, *named[:2])
        if split == "asides":
            sentence = draw.choice(words.unseen_asides).format(order=sentence.rstrip("?"), other=named[2])
        return Scene(job, thing, target, furniture, third, colours, sentence)

    def _colours(self, draw: random.Random, thing: int) -> list[str]:
        words = self.catalogue
        shape = THINGS.all[thing].shape
        own = draw.choice([x for x in words.colours if (x, shape) not in words.unseen_pairs])
        novel = {
            "pairs": [x for x, y in words.unseen_pairs if y == shape],
            "colours": list(words.unseen_colours),
        }
        own = draw.choice(novel[self.split]) if self.split in novel else own
        pair = [own, draw.choice([x for x in words.colours if x != own])]
        colours = [pair[(index + thing) % 2] for index in range(_LOOSE)]
        for index, each in enumerate(THINGS.all[:_LOOSE]):
            if index != thing and (colours[index], each.shape) in words.unseen_pairs:
                colours[index] = draw.choice(self._spare(own, colours, each.shape))
        return colours

    def _spare(self, named: str, taken: list[str], shape: str) -> list[str]:
        words = self.catalogue
        return [x for x in words.colours if x not in (named, *taken) and (x, shape) not in words.unseen_pairs]

    def _absent(self, draw: random.Random, names: list[tuple[str, str]], thing: int) -> tuple[str, str]:
        """In turn: both words are there but not together, the colour is not there, or the noun is not."""
        colour, shape = names[thing]
        missing = draw.choice([x for x in self.catalogue.colours if all(x != name[0] for name in names)])
        return draw.choice(
            [(colour, shape), (missing, shape), (colour, draw.choice(self.catalogue.unseen_other_nouns))]
        )

    def _name(self, draw: random.Random, colour: str, shape: str) -> str:
        if colour in _FURNITURE_COLOURS:
            return draw.choice([shape, f"{colour} {shape}"])
        if self.split == "synonyms":
            return " ".join(draw.choice(self.catalogue.unseen_synonyms[word]) for word in (colour, shape))
        return f"{colour} {shape}"

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        """It waits for the device, to draw words."""
        seeds = env.random.integers(env.num_envs, 2**24).float()
        store(env, mask, {"scene": seeds, DECLINED: torch.zeros_like(seeds)})
        rows = mask.nonzero()[:, 0]
        scenes = [self.scene(int(seed)) for seed in seeds[rows].tolist()]
        draws = torch.zeros(env.num_envs, 5, dtype=torch.long, device=env.device)
        draws[rows] = draws.new_tensor([scene[:5] for scene in scenes]).view(-1, 5)
        colours = torch.zeros(env.num_envs, 1 + len(THINGS.all), 3, device=env.device)
        painted = [[TABLE, *(COLOURS[name] for name in scene.colours)] for scene in scenes]
        colours[rows] = colours.new_tensor(painted).view(-1, *colours.shape[1:])
        job, thing, target, furniture, other = draws.unbind(1)
        raise_arm(env, env.start.qpos, _OUT_OF_THE_WAY)
        unsettle_arm(env, 0.05)
        placed = self._place(env, job, thing, furniture)
        opens = (job == JOB_NAMES.index("open")) | ((job < 3) & (env.random.uniform(env.num_envs) < 0.5))
        drawn_out = (~opens * env.random.uniform(env.num_envs, within=(0.93, 1.0)))[:, None].expand_as(
            placed.yaw
        )
        put(env, mask, THINGS, placed, drawn_out)
        drawn = {
            AGENDA: _entry(env, job, thing, target),
            FORBIDDEN: self._forbidden(env, job, thing, other),
            "order": self._order(env, placed, drawn_out, draws),
            "target_prop": thing,
        }
        store(env, mask, drawn | lit(env, colours, self.light_noise, 0.0)._asdict())

    def _place(self, env: TermEnv, job: Tensor, thing: Tensor, furniture: Tensor) -> Placed:
        """What is to be pushed lies beside the mat."""
        indices = env.constant(range(len(THINGS.all)))
        there = (indices < _LOOSE) | (indices == furniture[:, None])
        pushed = (indices == thing[:, None]) & (job == JOB_NAMES.index("push"))[:, None]
        keys = env.random.uniform(*there.shape)
        beside = keys[:, _MAT] + 1e-4 * torch.where(env.random.uniform(env.num_envs) < 0.5, -1, 1)
        widths = env.constant([lane(each) for each in THINGS.all]) * there + _ROOM_TO_PUSH * pushed
        pos, yaw = on_arc(env, THINGS, in_row(beside[:, None].where(pushed, keys), widths), 1.0)
        parked = torch.stack([torch.full_like(indices, _PARKED), 0.2 * (indices - _MAT), 0 * indices], 1)
        return Placed(pos.where(there[..., None], parked), yaw, torch.ones_like(yaw))

    def _forbidden(self, env: TermEnv, job: Tensor, thing: Tensor, other: Tensor) -> Tensor:
        loose = env.constant(range(_LOOSE)).expand(env.num_envs, -1)
        kept = (self.split == "absent") | ((self.split == "asides") & (loose == other[:, None]))
        moved = torch.stack([torch.full_like(loose, PREDICATES.index("moved")), loose, loose, kept], 2)
        lifted = [
            torch.full_like(job, PREDICATES.index("lifted")),
            thing,
            thing,
            job == JOB_NAMES.index("push"),
        ]
        return torch.cat([torch.stack(lifted, 1)[:, None], moved], 1)

    def _order(self, env: TermEnv, placed: Placed, drawn_out: Tensor, draws: Tensor) -> Tensor:
        points = with_handle(
            placed.pos, placed.yaw[:, _DRAWER], drawn_out[:, 0] * props.travel(THINGS.all[_DRAWER])
        )
        named = points.gather(1, draws[:, 1:3, None].expand(-1, -1, 3))
        noisy = named + self.order_noise * env.random.normal(*named.shape)
        return torch.cat([draws[:, :1], noisy[..., :2].flatten(1)], 1)


def with_handle(places: Tensor, yaw: Tensor, drawn_out: Tensor) -> Tensor:
    """Worlds × things × 3, with the middle of the handle for the drawer."""
    before = drawn_out + THINGS.all[_DRAWER].size[0] / 2 + props.WALL + props.HANDLE_DEPTH / 2
    offset = torch.stack([-before * yaw.cos(), -before * yaw.sin(), torch.full_like(yaw, 0.013)], 1)
    return torch.cat([places[:, :_DRAWER], (places[:, _DRAWER] + offset)[:, None]], 1)


def _entry(env: TermEnv, job: Tensor, thing: Tensor, target: Tensor) -> Tensor:
    rows = [
        value
        for skill, goal in zip(JOBS.values(), _GOALS, strict=True)
        for value in (
            *(SKILLS.index(skill), PREDICATES.index(goal), 0, 0, 0, 0.003, 0, 0),
            *((0.25, 0.15, 0.45, 0.15) if skill == "place" else (0.3, 0, 0.7, 0)),
        )
    ]
    entry = env.constant(rows).view(len(JOBS), -1)[job]
    entry[:, 2] = thing
    entry[:, 3] = target
    return entry[:, None]


def landmarks(env: TermEnv) -> Tensor:
    return torch.stack([stage(env).point, stage(env).goal], 1)


def _is_absent(env: TermEnv) -> bool:
    table = agenda_of(env)
    return isinstance(table, Tidying) and table.split == "absent"


def done(env: TermEnv) -> Tensor:
    """Where the named object is absent, the job is to say so and move nothing."""
    return (env.buffer(DECLINED) > 0) & ~agenda.forbidden(env) if _is_absent(env) else agenda.finished(env)


def wrongly_declined(env: TermEnv) -> Tensor:
    return (env.buffer(DECLINED) > 0) & (not _is_absent(env))
