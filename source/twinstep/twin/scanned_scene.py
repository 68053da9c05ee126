"""Moves a tabletop task into a scene that `twinstep twin scene` rebuilt."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from twinstep.env.task import Task, TermEnv
from twinstep.env.terms.arrangement import Layout, ObjectPlacement
from twinstep.errors import TwinstepError, require
from twinstep.evaluation.evaluators import TabletopEvaluator
from twinstep.randomness import Random
from twinstep.robot.arm import Arm
from twinstep.sim.props import Prop, Vector
from twinstep.sim.scanned_scene import PREFIX, ScannedScene, read_record, read_spec

NARROWEST = 0.012
WIDEST = 0.045
LOWEST = 0.012
TALLEST = 0.045
HEAVIEST = 0.15
"""What the planner's grasp suits. The widest is across the corners."""
_TRIES = 32
_SPACING = 0.02
_log = logging.getLogger("twinstep")


class Thing(NamedTuple):
    name: str
    pose: tuple[float, ...]
    mass: float
    colour: Vector
    graspable: bool
    footprint: tuple[tuple[float, float], ...]
    """Points that cover it, as seen from above."""

    @property
    def words(self) -> str:
        """As instructions name it: "red cube", for `red_cube` and for `red_cube_2`."""
        return " ".join(word for word in self.name.split("_") if not word.isdigit())


@dataclass(frozen=True)
class ScannedPlacement(ObjectPlacement):
    """Keeps clear of the obstacles. Scanned objects keep their colours."""

    scanned: tuple[Thing, ...] = ()
    """One for each loose prop, or none if the task's own are used."""
    obstacles: tuple[Thing, ...] = ()
    as_scanned: bool = False
    """Leave the objects where they were filmed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.scanned or not self.as_scanned, "as_scanned needs a scanned object that can be grasped.")

    def clearance(self, layout: Layout, spots: Tensor) -> Tensor:
        """How much room each world has to spare between its props and these points."""
        loose = torch.cdist(layout.loose[..., :2], spots[None]).flatten(1) - 0.045
        return torch.cat([loose, torch.cdist(layout.furniture, spots[None]).flatten(1) - 0.06], 1).amin(1)

    def _layout(self, env: TermEnv, loose: int, furniture: int) -> Layout:
        tries = _TRIES if self.obstacles or self.as_scanned else 1
        worlds = env.num_envs
        drawn = self.draw_layout(env.random, env.scene.arm, tries * worlds, loose, furniture)
        spots = [part for thing in self.obstacles for spot in thing.footprint for part in spot]
        if self.as_scanned:
            drawn.loose[:] = env.constant([part for thing in self.scanned for part in thing.pose]).view(-1, 7)
        room = torch.zeros(tries * worlds, device=env.device)
        if spots:
            # Objects that stay where they stood cannot move away, and must not decide for the furniture.
            movable = drawn._replace(loose=drawn.loose + 10 * self.as_scanned)
            room = self.clearance(movable, env.constant(spots).view(-1, 2)).clamp(max=0)
        if self.as_scanned and furniture:
            apart = torch.cdist(drawn.furniture, drawn.loose[..., :2]).flatten(1).amin(1)
            room = room + (apart - 0.075).clamp(max=0)
        best = room.view(tries, worlds).argmax(0) * worlds + torch.arange(worlds, device=env.device)
        return Layout(drawn.loose[best], drawn.furniture[best])

    def _rest_heights(self, env: TermEnv, loose: list[Prop]) -> list[float]:
        return [thing.pose[2] for thing in self.scanned] or super()._rest_heights(env, loose)

    def _choose_objects(self, env: TermEnv, loose: list[Prop], target: Tensor) -> Tensor:
        if not self.scanned:
            return super()._choose_objects(env, loose, target)
        return torch.arange(len(loose), device=env.device).expand(env.num_envs, -1)

    def _object_colours(self) -> list[Vector]:
        return [thing.colour for thing in self.scanned] or super()._object_colours()


def with_scene(task: Task, folder: str | Path) -> Task:
    """The task on the scanned table, with the scanned objects that suit it in place of its own.

    Objects that the gripper cannot hold are obstacles. If it can hold none, the task keeps its own.
    """
    folder = Path(folder).resolve()
    found = [(name, event) for name, event in task.events.items() if isinstance(event, ObjectPlacement)]
    require(
        found or not task.vision,
        "This task lays its own table, and cannot be set in a scene. Leave out --scene.",
    )
    if not found or task.vision is None:
        raise TwinstepError("A scene is for a tabletop task, such as so101-pick-place. Leave out --scene.")
    [(key, usual), *_] = found
    require(not isinstance(usual, ScannedPlacement), "This task is in a scene already. Leave out --scene.")
    if read_record(folder).get("scale") == "none":
        _log.warning(f"{folder} is unscaled, so its sizes are guesses. Film it with the marker board.")
    things = read_things(folder)
    own = [prop for prop in task.physics.props if prop.mass]
    furniture = [prop for prop in task.physics.props if not prop.mass]
    # Of two objects with one description, an instruction could mean either.
    distinct = {thing.words: thing for thing in reversed(things) if thing.graspable}
    scanned = [thing for thing in things if thing in distinct.values()][: len(own)]
    catalogue = dataclasses.replace(usual.catalogue, unseen_tables=())
    if scanned:
        own = [Prop(PREFIX + thing.name, (), thing.mass) for thing in scanned]
        catalogue = dataclasses.replace(
            catalogue, objects=tuple(each.words for each in scanned), unseen_objects=()
        )
    settings = {field.name: getattr(usual, field.name) for field in dataclasses.fields(usual)}
    settings.update(catalogue=catalogue, scanned=tuple(scanned))
    arrangement = ScannedPlacement(**settings)
    obstacles = _leaving_room(arrangement, things, Arm(task.robot), len(own), len(furniture))
    scenery = ScannedScene(
        folder, tuple(each.name for each in scanned), tuple(each.name for each in obstacles)
    )
    props = tuple(dataclasses.replace(prop, scenery=scenery) for prop in own + furniture)
    exam = task.exam
    if isinstance(exam, TabletopEvaluator):
        gone = ("tables", "objects") if scanned else ("tables",)
        splits = ",".join(split for split in exam.splits.split(",") if split not in gone)
        exam = dataclasses.replace(exam, splits=splits or "seen")
    return dataclasses.replace(
        task,
        physics=dataclasses.replace(task.physics, props=props),
        events=task.events | {key: dataclasses.replace(arrangement, obstacles=tuple(obstacles))},
        vision=dataclasses.replace(task.vision, instructions=catalogue.sentences),
        exam=exam,
    )


def read_things(folder: Path) -> list[Thing]:
    model = read_spec(folder).compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    bodies = (body for body in range(1, model.nbody) if model.body_parentid[body] == 0)
    return [_describe(model, data, body) for body in bodies]


def _describe(model: mujoco.MjModel, data: mujoco.MjData, index: int) -> Thing:
    body = model.body(index)
    geoms = np.flatnonzero((model.geom_bodyid == index) & (model.geom_contype > 0))
    require(body.name and len(geoms), "Each body of a scene needs a name and a shape that collides.")
    placed = [
        data.geom_xpos[each] + _extremes(model, int(each)) @ data.geom_xmat[each].reshape(3, 3).T
        for each in geoms
    ]
    points = np.vstack(placed)
    turn = data.xmat[index].reshape(3, 3)
    local = (points - data.xpos[index]) @ turn
    low = local.min(0)
    high = local.max(0)
    graspable = (
        body.dofnum[0] == 6
        and min(high[:2] - low[:2]) >= NARROWEST
        and 2 * np.hypot(*local[:, :2].T).max() <= WIDEST
        and LOWEST <= points[:, 2].max() <= TALLEST
        and body.mass[0] <= HEAVIEST
    )
    sides = (
        np.linspace(a, b, min(12, 2 + int((b - a) / _SPACING)))
        for a, b in zip(low[:2], high[:2], strict=True)
    )
    cover = np.dstack(np.meshgrid(*sides)).reshape(-1, 2) @ turn[:2, :2].T + data.xpos[index, :2]
    red, green, blue, _ = model.geom_rgba[geoms[0]].tolist()
    pose = (*body.pos.tolist(), *body.quat.tolist())
    footprint = tuple((x, y) for x, y in cover.tolist())
    return Thing(body.name, pose, float(body.mass[0]), (red, green, blue), bool(graspable), footprint)


def _extremes(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """Points of a shape that span it, in its own frame."""
    kind = model.geom_type[geom]
    types = mujoco.mjtGeom
    if kind == types.mjGEOM_MESH:
        mesh = model.mesh(model.geom_dataid[geom])
        return np.array(model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]])
    square = kind == types.mjGEOM_BOX
    around = [(1, 1), (1, -1), (-1, 1), (-1, -1)] if square else [(1, 0), (-1, 0), (0, 1), (0, -1)]
    return np.array([(x, y, z) for x, y in around for z in (-1, 1)] * model.geom_aabb[geom, 3:])


def _leaving_room(
    arrangement: ScannedPlacement, things: list[Thing], arm: Arm, loose: int, furniture: int
) -> list[Thing]:
    """The obstacles, without those that stand where the task must put its props."""
    layouts = arrangement.draw_layout(Random(0, torch.device("cpu")), arm, 512, loose, furniture)
    kept = []
    free = torch.ones(512, dtype=torch.bool)
    for thing in (thing for thing in things if not thing.graspable):
        clear = free & (arrangement.clearance(layouts, torch.tensor(thing.footprint)) > 0)
        if clear.float().mean() > 0.2:
            kept.append(thing)
            free = clear
        else:
            _log.warning(
                f"The scene's {thing.words} stands where this task lays its objects, and is left out."
            )
    return kept
