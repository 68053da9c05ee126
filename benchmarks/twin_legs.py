"""Adapt a FastSAC g1-walk to two stand-in G1s, from five minutes of logs: by the fit, and by the world model.

All that sets `rigid` apart lies within the fit's parameters. `flawed` also has backlash, torque that falls with
speed, and soft ground. Both methods get the same logs, fit, steps and wider range of commands.
"""

import argparse
import json
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import twinstep
from twinstep.run.policies import find_policy
from twinstep.run.training import fine_tune
from twinstep.sim.dynamics import Dynamics, JointDynamics
from twinstep.sim_robot.flaws import FlawedDynamics
from twinstep.sim_robot.lockstep import Command, LockstepSession, random_commands
from twinstep_sim2real.adapt.legs import adapt_legs
from twinstep_sim2real.fit.fitting import fit_robot

G1 = twinstep.load_robot("g1")
LEGS = G1.joints("leg")
STAND_INS = {
    "rigid": Dynamics(
        delay=0.016,
        payload=6.0,
        com_shift=(0.03, 0.0, 0.0),
        joints={name: JointDynamics(0.65, 2 * G1.motors[name].armature, 2.0, 3.0) for name in LEGS},
    ),
    "flawed": FlawedDynamics(
        delay=0.012,
        payload=3.0,
        joints={name: JointDynamics(0.85, friction=0.5) for name in LEGS},
        backlash=dict.fromkeys(LEGS, 0.05),
        no_load_speed=dict.fromkeys(LEGS, 9.0),
        ground_sink=0.015,
    ),
}
FASTER = (1.2, 1.6)
"""Forward commands in m/s, from the end of the trained range."""
WIDER = {"task.events.command.forward": (-1.0, FASTER[1])}
WIDE = {
    "task.events.gains.common": (0.55, 1.2),
    "task.events.mass.payload": (-1.0, 8.0),
    "task.events.centre_of_mass.reach": 0.04,
    "task.events.delay.seconds": (0.0, 0.02),
}
STEPS = {"flawed": 3_072_000}
"""To train on for. With the usual third of that, a policy often has not found the faster gait."""
METHODS = ("none", "wide", "fit", "world-model")
COMMANDS = 40
_UNSEEN = 1000  # added to the seed


def trial_commands(seed: int) -> list[Command]:
    """Every other one is straight ahead, and beyond the trained range."""
    commands = random_commands(COMMANDS, _UNSEEN + seed)
    speeds = np.random.default_rng(_UNSEEN + seed).uniform(*FASTER, COMMANDS // 2)
    commands[1::2] = [(speed, 0.0, 0.0) for speed in speeds.tolist()]
    return commands


def score(policy: str | Path, hidden: Dynamics | None, seed: int) -> dict[str, float]:
    """Each command lasts 6 s, and the last four one-second means count. One with a fall counts as standing still."""
    commands = trial_commands(seed)
    errors = []
    falls = 0
    while commands:
        session = LockstepSession(G1, hidden, seed=_UNSEEN + falls, steps=10)
        finished = session.walk(find_policy(policy), commands, 6)
        errors += [x[100:300].reshape(4, 50, 3).mean(1) - c for x, c in zip(finished, commands, strict=False)]
        if len(finished) < len(commands):
            errors.append(np.zeros((4, 3)) - commands[len(finished)])
            falls += 1
        commands = commands[len(finished) + 1 :]
    error = np.array(errors)
    speed = np.linalg.norm(error[..., :2], axis=-1)
    return {
        "speed_error": float(speed.mean()),
        "speed_error_within": float(speed[::2].mean()),
        "speed_error_beyond": float(speed[1::2].mean()),
        "turn_error": float(np.abs(error[..., 2]).mean()),
        "falls": falls,
    }


def record(run: Path, hidden: Dynamics, seed: int, folder: Path) -> None:
    """75 commands of 4 s. After a fall, the operator hangs the robot up and starts a new log."""
    commands = random_commands(75, seed)
    flights = 0
    while commands:
        session = LockstepSession(G1, hidden, seed=flights, steps=10)
        finished = session.walk(find_policy(run), commands, 4, folder / f"{flights}.mcap")
        commands = commands[len(finished) + 1 :]
        flights += 1


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """It gets its name only when it is whole, and is then reused."""
    if not path.exists():
        began = time.process_time()
        draft = path.with_name(f"{path.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        result = make(draft)
        if not getattr(getattr(result, "run", result), "finished", True):
            raise KeyboardInterrupt
        draft.rename(path)
        logging.info("%s took %.0f CPU-seconds.", path, time.process_time() - began)
    return path


def compare(
    out: Path, stand_in: str, seed: int, methods: tuple[str, ...], threads: int | None
) -> dict[str, dict[str, float]]:
    hidden = STAND_INS[stand_in]
    common = {"seed": seed, "threads": threads, "video": False}
    run = made(out / "none", lambda path: twinstep.train("g1-walk", out=path, **common))
    own = out / stand_in
    logs = sorted(made(own / "logs", lambda path: record(run, hidden, seed, path)).glob("*.mcap"))
    twin = made(own / "twin", lambda path: fit_robot(logs, G1, out=path, threads=threads))
    common |= {"steps": STEPS.get(stand_in)}
    recipes: dict[str, Callable[[Path], object]] = {
        "wide": lambda path: fine_tune(run, out=path, settings=WIDE | WIDER, **common),
        "fit": lambda path: fine_tune(run, out=path, twin=twin, settings=WIDER, **common),
        "world-model": lambda path: adapt_legs(run, logs, out=path, twin=twin, settings=WIDER, **common),
    }
    rows = {}
    for name in methods:
        policy = made(own / name, recipes[name]) if name in recipes else run
        file = made(
            own / f"{name}.json",
            lambda path, policy=policy: path.write_text(json.dumps(score(policy, hidden, seed))),
        )
        rows[name] = json.loads(file.read_text())
    return rows


def measure(seed: int, out: Path, threads: int | None) -> dict[str, object]:
    rows = {name: compare(out, name, seed, ("fit", "world-model"), threads) for name in STAND_INS}
    ratios = {name: x["world-model"]["speed_error"] / x["fit"]["speed_error"] for name, x in rows.items()}
    return {
        "world_model_error_ratio": ratios["flawed"],
        "world_model_error_ratio_where_fit_suffices": ratios["rigid"],
        "world_model_trials": rows,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.twin_legs", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/twin-legs"), help="default runs/twin-legs")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--stand-in", choices=STAND_INS, default="rigid")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.getLogger("twinstep_deploy").setLevel(logging.ERROR)
    rows = compare(
        options.out / str(options.seed),
        options.stand_in,
        options.seed,
        tuple(options.methods),
        options.threads,
    )
    print(json.dumps(rows, indent=1))
