"""Lays a table at each reset, decides how it looks, and says in words what is to be done on it."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from twinstep import rotations
from twinstep.env.task import Event, TermEnv
from twinstep.errors import require, unknown
from twinstep.randomness import Draws, Range
from twinstep.robot.arm import USUAL_REACH, Arm
from twinstep.sim.cameras import Look
from twinstep.sim.props import Prop, Vector
from twinstep.taskfile.schema import COLOURS

SPLITS = ("seen", "paraphrases", "objects", "tables")


@dataclass(frozen=True)
class Catalogue:
    """What an episode is drawn from. Each `unseen` list is kept for the split of its name."""

    objects: tuple[str, ...]
    """Such as "red cube": a colour, and the name of a loose prop without its number."""
    unseen_objects: tuple[str, ...]
    goals: tuple[str, ...]
    """Such as "white tray": one for each piece of furniture."""
    phrasings: tuple[str, ...]
    """With {object}, and {goal} if there are goals."""
    unseen_phrasings: tuple[str, ...]
    tables: tuple[Vector, ...]
    unseen_tables: tuple[Vector, ...]

    def __post_init__(self) -> None:
        require(
            self.objects and self.phrasings and self.tables,
            "A catalogue needs objects, phrasings and tables.",
        )

    @cached_property
    def sentences(self) -> tuple[str, ...]:
        choices = itertools.product(
            self.objects + self.unseen_objects, self.goals or ("",), self.phrasings + self.unseen_phrasings
        )
        return tuple(worded(phrasing, thing, goal) for thing, goal, phrasing in choices)


class Layout(NamedTuple):
    """Worlds × props."""

    loose: Tensor
    """× position and quaternion."""
    furniture: Tensor
    """× x and y."""


@dataclass(frozen=True)
class ObjectPlacement(Event):
    """Objects lie in shuffled lanes before the arm, and furniture to either side. Colours never repeat."""

    catalogue: Catalogue
    split: str = "seen"
    object_reach: Range = (0.16, 0.23)
    lane_width: float = 0.27
    """In radians about an SO-101's base, as is the next. A larger arm has the same table further out."""
    goal_azimuth: Range = (0.86, 1.0)
    goal_reach: Range = (0.18, 0.22)
    start_noise: float = 0.05
    light_noise: float = 0.0
    camera_noise: float = 0.0
    """In metres, and twice as many radians."""
    name_another: bool = False
    """Ask for the next object instead, on the same tables."""

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise unknown("split", self.split, SPLITS)
        held_out = {
            "paraphrases": self.catalogue.unseen_phrasings,
            "objects": self.catalogue.unseen_objects,
            "tables": self.catalogue.unseen_tables,
        }
        require(
            held_out.get(self.split, True),
            f"This task holds out no {self.split}. Choose other --exam.splits.",
        )
        require(0 <= self.light_noise < 1, "light_noise must be at least 0 and below 1.")

    def reset(self, env: TermEnv, mask: Tensor) -> None:
        catalogue = self.catalogue
        worlds = env.num_envs
        random = env.random
        loose, furniture = _sorted_props(env)
        unsettle_arm(env, self.start_noise)
        self._place(env, loose, furniture)
        target = (random.integers(worlds, len(loose)) + self.name_another) % len(loose)
        goal = random.integers(worlds, max(1, len(furniture)))
        objects = self._choose_objects(env, loose, target)
        phrasing = self._draw(env, catalogue.phrasings, catalogue.unseen_phrasings, "paraphrases")
        named = objects.gather(1, target[:, None])[:, 0] * max(1, len(furniture)) + goal
        sentence = named * len(catalogue.phrasings + catalogue.unseen_phrasings) + phrasing
        drawn = {"target_prop": target, "goal_prop": goal, "instruction": sentence}
        store(env, mask, drawn | self._draw_look(env, objects)._asdict())

    def _draw(self, env: TermEnv, seen: tuple[object, ...], unseen: tuple[object, ...], split: str) -> Tensor:
        """An index into both lists together. Every split takes as much from the random stream."""
        first, count = (len(seen), len(unseen)) if self.split == split else (0, len(seen))
        return first + (env.random.uniform(env.num_envs) * count).long()

    def draw_layout(self, random: Draws, arm: Arm, worlds: int, loose: int, furniture: int) -> Layout:
        further = arm.reach - USUAL_REACH
        poses = []
        places = [torch.zeros(worlds, 0, 2, device=random.device)]
        for lane in (random.uniform(worlds, loose).argsort(1) - (loose - 1) / 2).T:
            azimuth = self.lane_width * (lane + random.around_zero(worlds, reach=0.12))
            reach = random.uniform(worlds, within=self.object_reach)
            position = arm.point(
                torch.stack([azimuth * arm.arc, reach + further, torch.zeros_like(reach)], 1)
            )
            turn = rotations.from_yaw(random.around_zero(worlds, reach=torch.pi))
            poses.append(torch.cat([position, turn], 1))
        side = random.around_zero(worlds).sign()
        for index in range(furniture):
            azimuth = side * (-1) ** index * random.uniform(worlds, within=self.goal_azimuth)
            reach = random.uniform(worlds, within=self.goal_reach)
            place = torch.stack([azimuth * arm.arc, reach + further, side], 1)
            places.append(arm.point(place)[:, None, :2])
        return Layout(torch.stack(poses, 1), torch.cat(places, 1))

    def _layout(self, env: TermEnv, loose: int, furniture: int) -> Layout:
        return self.draw_layout(env.random, env.scene.arm, env.num_envs, loose, furniture)

    def _rest_heights(self, env: TermEnv, loose: list[Prop]) -> list[float]:
        model = env.scene.model
        return [float(model.geom_aabb[model.body(prop.name).geomadr[0], 5]) for prop in loose]

    def _place(self, env: TermEnv, loose: list[Prop], furniture: list[Prop]) -> None:
        poses, places = self._layout(env, len(loose), len(furniture))
        poses[..., 2] = env.constant(self._rest_heights(env, loose))
        for prop, state in zip(loose + furniture, poses.unbind(1) + places.unbind(1), strict=True):
            env.start.qpos[:, env.scene.prop_state(prop.name)] = state

    def _choose_objects(self, env: TermEnv, loose: list[Prop], target: Tensor) -> Tensor:
        """For each loose prop, an index into the catalogue's objects."""
        everything = [name.split() for name in self.catalogue.objects + self.catalogue.unseen_objects]
        for words in everything:
            require(
                len(words) == 2, f"Name an object by its colour and its prop, unlike {' '.join(words)!r}."
            )
        colour = env.constant([list(COLOURS).index(_known(colour)) for colour, _ in everything])
        unseen = env.constant(range(len(everything))) >= len(self.catalogue.objects)
        shapes = [prop.name.split("_")[0] == shape for prop in loose for _, shape in everything]
        fits = env.constant(shapes).view(len(loose), -1)
        appeal = 1 + env.random.uniform(env.num_envs, len(everything))
        chosen = []
        novel = (appeal * fits[target] * unseen).argmax(1)
        if self.split == "objects":
            appeal = appeal * (colour != colour[novel][:, None])
        for index in range(len(loose)):
            usual = ((appeal + 1e-3) * fits[index] * ~unseen).argmax(1)
            chosen.append(novel.where(target == index, usual) if self.split == "objects" else usual)
            appeal = appeal * (colour != colour[chosen[-1]][:, None])
        return torch.stack(chosen, 1)

    def _object_colours(self) -> list[Vector]:
        return [
            COLOURS[_known(name.split()[0])]
            for name in self.catalogue.objects + self.catalogue.unseen_objects
        ]

    def _draw_look(self, env: TermEnv, objects: Tensor) -> Look:
        catalogue = self.catalogue
        worlds = env.num_envs

        def palette(colours: list[Vector]) -> Tensor:
            return env.constant([part for colour in colours for part in colour]).view(-1, 3)

        table = self._draw(env, catalogue.tables, catalogue.unseen_tables, "tables")
        colours = [
            palette([*catalogue.tables, *catalogue.unseen_tables])[table, None],
            palette(self._object_colours())[objects],
            palette([COLOURS[_known(name.split()[0])] for name in catalogue.goals]).expand(worlds, -1, -1),
        ]
        return lit(env, torch.cat(colours, 1), self.light_noise, self.camera_noise)


class Speaker(Event):
    """An event that words each world's instruction itself, where a list of all would be too long."""

    def sentences(self, env: TermEnv) -> list[str]:
        raise NotImplementedError

    def instructions(self, env: TermEnv) -> list[str]:
        """What a policy is trained on."""
        return self.sentences(env)


def speaker_of(env: TermEnv) -> Speaker | None:
    return next((event for event in env.task.events.values() if isinstance(event, Speaker)), None)


def sentences(env: TermEnv) -> list[str]:
    """Each world's, as a person would say it."""
    if speaker := speaker_of(env):
        return speaker.sentences(env)
    assert env.task.vision
    return [env.task.vision.instructions[index] for index in env.buffer("instruction").long().tolist()]


def instructions(env: TermEnv) -> list[str]:
    speaker = speaker_of(env)
    return speaker.instructions(env) if speaker else sentences(env)


def worded(phrasing: str, thing: str, goal: str) -> str:
    """A phrasing may be a user's, so nothing else in braces has a meaning."""
    return goal.join(part.replace("{object}", thing) for part in phrasing.split("{goal}"))


def unsettle_arm(env: TermEnv, noise: float) -> None:
    joints = env.scene.joints
    draws = env.random.around_zero(env.num_envs, len(joints), reach=noise)
    env.start.qpos[:, env.scene.angles] += draws * env.constant(env.scene.arm.unrest(joints))


def store(env: TermEnv, mask: Tensor, drawn: dict[str, Tensor]) -> None:
    """Into the buffers of these names, in the masked worlds."""
    for name, value in drawn.items():
        buffer = env.buffer(name, *value.shape[1:])
        buffer.copy_(value.where(mask.view(-1, *[1] * (value.dim() - 1)), buffer))


def lit(env: TermEnv, colours: Tensor, light_noise: float, camera_noise: float) -> Look:
    light = env.constant([-0.15, 0.1, -0.5]) + 0.5 * env.random.around_zero(
        env.num_envs, 3, reach=light_noise
    )
    shift = env.random.around_zero(env.num_envs, 6, reach=camera_noise) * env.constant([1, 1, 1, 2, 2, 2])
    return Look(colours, light, shift)


def _known(colour: str) -> str:
    if colour not in COLOURS:
        raise unknown("colour", colour, COLOURS)
    return colour


def look(env: TermEnv) -> Look:
    props = len(env.task.physics.props)
    return Look(env.buffer("colours", 1 + props, 3), env.buffer("light", 3), env.buffer("camera_shift", 6))


def _sorted_props(env: TermEnv) -> tuple[list[Prop], list[Prop]]:
    props = list(env.task.physics.props)
    loose = [prop for prop in props if prop.mass]
    require(loose and props[: len(loose)] == loose, "List at least one loose prop, and all before furniture.")
    return loose, props[len(loose) :]


# Earlier names.
Arrangement = ObjectPlacement
