"""An arm lifts, pushes, or picks and places what an instruction names."""

import dataclasses
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from twinstep import Actions, Physics, Reward, Robot, Task, TermEnv, load_robot
from twinstep.env.grading import Rubric
from twinstep.env.planner import ScriptedExpert, Skill
from twinstep.env.task import Vision
from twinstep.env.terms import observations, screens, tabletop
from twinstep.env.terms.arrangement import Catalogue, ObjectPlacement
from twinstep.env.terms.tabletop import TaskProgress, nearness, situation
from twinstep.evaluation.evaluators import TabletopEvaluator
from twinstep.robot.arm_setup import at_table, table_time_step
from twinstep.sim.props import Prop, Shape
from twinstep_tasks import phrasings, skills

HALF = 0.0125
TRAY = 0.04
WALL = 0.008
CUBE = Shape("box", (HALF, HALF, HALF))
CYLINDER = Shape("cylinder", (HALF, HALF, 0))
TRAY_SHAPES = (
    Shape("box", (TRAY, TRAY, 0.0005), solid=False),
    *(Shape("box", (0.003, TRAY, WALL), (side * TRAY, 0, WALL)) for side in (-1, 1)),
    *(Shape("box", (TRAY, 0.003, WALL), (0, side * TRAY, WALL)) for side in (-1, 1)),
)
TRAYS = tuple(Prop(f"tray_{index}", TRAY_SHAPES) for index in range(2))
CUBES = tuple(Prop(f"cube_{index}", (CUBE,), 0.02) for index in range(4))
FOUR_CUBES = Catalogue(
    objects=("red cube", "green cube", "blue cube", "yellow cube"),
    unseen_objects=("orange cube", "purple cube"),
    goals=("white tray", "black tray"),
    phrasings=phrasings.PLACE,
    unseen_phrasings=phrasings.UNSEEN_PLACE,
    tables=((0.5, 0.38, 0.27),),
    unseen_tables=((0.4, 0.42, 0.45), (0.33, 0.42, 0.35), (0.6, 0.52, 0.42), (0.42, 0.3, 0.3)),
)
PICK = (skills.hover, skills.descend, skills.close, skills.lift)


def so101_pick_place(robot: Robot | None = None) -> Task:
    """An SO-101 puts the named one of four cubes in the named one of two trays."""
    return _pick_place(robot, CUBES, ObjectPlacement(FOUR_CUBES))


def so101_pick_place_varied(robot: Robot | None = None) -> Task:
    """Pick-and-place among sixteen objects, on changing tables, under changing light and camera poses."""
    colours = ("red", "green", "blue", "yellow", "orange", "purple", "pink", "turquoise")
    unseen = ("red cylinder", "purple cylinder", "blue cube", "pink cube")
    objects = (f"{colour} {shape}" for colour in colours for shape in ("cube", "cylinder"))
    shades = (0.32, 0.43, 0.54)
    tables = list(itertools.product(shades, shades, shades))
    catalogue = dataclasses.replace(
        FOUR_CUBES,
        objects=tuple(name for name in objects if name not in unseen),
        unseen_objects=unseen,
        tables=tuple(table for index, table in enumerate(tables) if index % 4 != 1),
        unseen_tables=tuple(tables[1::4]),
    )
    props = (*CUBES[:2], *(Prop(f"cylinder_{index}", (CYLINDER,), 0.02) for index in range(2)))
    return _pick_place(robot, props, ObjectPlacement(catalogue, light_noise=0.4, camera_noise=0.015))


def so101_lift(robot: Robot | None = None) -> Task:
    """An SO-101 lifts the named one of four cubes, and holds it still."""
    catalogue = dataclasses.replace(
        FOUR_CUBES, goals=(), phrasings=phrasings.LIFT, unseen_phrasings=phrasings.UNSEEN_LIFT
    )
    return _at_table(
        robot, CUBES, ObjectPlacement(catalogue), TaskProgress(_lifting, _aloft), PICK, seconds=5.0
    )


def so101_push(robot: Robot | None = None) -> Task:
    """An SO-101 pushes a cube onto the named one of two mats, without lifting it."""
    catalogue = dataclasses.replace(
        FOUR_CUBES,
        goals=("white mat", "black mat"),
        phrasings=phrasings.PUSH,
        unseen_phrasings=phrasings.UNSEEN_PUSH,
    )
    mats = [Prop(f"mat_{index}", (Shape("cylinder", (0.03, 0.0005, 0), solid=False),)) for index in range(2)]
    arrangement = ObjectPlacement(catalogue, object_reach=(0.17, 0.21), goal_azimuth=(0.4, 0.6))
    program = (skills.get_behind, skills.lower_behind, skills.push, skills.withdraw)
    task = _at_table(robot, (CUBES[0], *mats), arrangement, TaskProgress(_pushing, _delivered), program)
    return dataclasses.replace(task, terminations=task.terminations | {"lifted": tabletop.lifted_off})


def _pick_place(robot: Robot | None, objects: Sequence[Prop], arrangement: ObjectPlacement) -> Task:
    program = (*PICK, skills.carry, skills.release)
    return _at_table(robot, (*objects, *TRAYS), arrangement, TaskProgress(_placing, _put_away), program)


def _at_table(
    robot: Robot | None,
    props: Sequence[Prop],
    arrangement: ObjectPlacement,
    job: TaskProgress,
    program: tuple[Skill, ...],
    seconds: float = 8.0,
) -> Task:
    robot = at_table(robot or load_robot("so101"))
    return Task(
        robot=robot,
        kind="vla",
        control_dt=0.1,
        episode_seconds=seconds,
        physics=Physics(
            time_step=table_time_step(robot), joint_friction=0.05, props=tuple(props), collisions="feet"
        ),
        actions=Actions(dict.fromkeys(robot.motors, 0.2), bound=1.0, centre=tabletop.current_angles),
        observations={"joint_offsets": observations.joint_pos_rel},
        privileged={"true_state": tabletop.true_state},
        vision=Vision(
            arrangement.catalogue.sentences,
            program,
            tabletop.landmarks,
            tabletop.offsets,
            {"planner": ScriptedExpert(program)},
        ),
        screens={"throwing": screens.Throwing(), "tunnelling": screens.Tunnelling()},
        rubric=Rubric(),
        rewards={
            "progress": Reward(1.0, tabletop.progress_gained),
            "success": Reward(1.0, tabletop.success_bonus),
        },
        terminations={"success": tabletop.succeeded},
        events={"arrangement": arrangement, "job": job},
        exam=TabletopEvaluator(),
    )


def _lifting(env: TermEnv) -> Tensor:
    now = situation(env)
    return 0.4 * nearness(now.distance) + now.held * (0.3 + 0.3 * (now.thing[:, 2] / 0.06).clamp(max=1))


def _aloft(env: TermEnv) -> Tensor:
    now = situation(env)
    return now.held & now.still & (now.thing[:, 2] > 0.05)


def _pushing(env: TermEnv) -> Tensor:
    now = situation(env)
    return 0.2 * nearness((now.distance - 0.04).clamp(min=0)) + 0.8 * nearness(now.remaining)


def _delivered(env: TermEnv) -> Tensor:
    now = situation(env)
    return (now.remaining < 0.03) & now.released & now.still


def _placing(env: TermEnv) -> Tensor:
    now = situation(env)
    raised = (now.thing[:, 2] / 0.04).clamp(max=1)
    carrying = 0.15 + raised * (0.15 + 0.4 * (1 - (now.remaining / 0.15).tanh()))
    on_the_way = 0.3 * nearness(now.distance) + now.held * carrying
    return torch.where(_over_tray(env), 0.9 + 0.2 * now.released, on_the_way)


def _over_tray(env: TermEnv) -> Tensor:
    now = situation(env)
    return ((now.thing - now.goal)[:, :2].abs() < TRAY - HALF).all(1)


def _put_away(env: TermEnv) -> Tensor:
    now = situation(env)
    return _over_tray(env) & (now.thing[:, 2] < 1.3 * HALF) & now.released & now.still
