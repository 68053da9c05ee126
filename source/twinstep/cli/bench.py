"""`twinstep bench`."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from tyro.conf import Positional

from twinstep.cli.parsing import answer, parse


@dataclass(frozen=True)
class Flags:
    """Measure speed. Run it on a quiet machine."""

    what: Positional[Literal["env"]]
    """env: whole environment steps beside bare physics."""
    task: str = "g1-walk"
    """A task with a shipped policy."""
    num_envs: int = 1024
    steps: int = 200
    """Timed steps of all worlds."""
    threads: int | None = None
    """All cores by default."""
    json: bool = False
    """Print one JSON object."""


def bench(arguments: list[str]) -> None:
    """Measure speed."""
    flags = parse(Flags, "bench", arguments)

    def measure() -> dict[str, Any]:
        from twinstep.run.benchmark import bench_env

        rates = bench_env(flags.task, num_envs=flags.num_envs, steps=flags.steps, threads=flags.threads)
        return dataclasses.asdict(rates)

    template = (
        "{task}, {num_envs} worlds, {threads} threads\n"
        "  environment   {env_steps_per_s:,.0f} steps/s\n"
        "  bare physics  {physics_steps_per_s:,.0f} steps/s\n"
        "  ratio         {ratio:.2f}"
    )
    answer(flags.json, measure, template.format_map)
