"""Times mjlab's own `train` command."""

import sys
from pathlib import Path

from mjlab.scripts.train import main as train

from ..records import Job
from .rsl import watch


def main() -> None:
    job = Job.read(Path.cwd())
    watch(job, lambda env: (env.unwrapped.sim.mj_model, env.unwrapped.step_dt), "mjlab", "mujoco-warp")
    sys.argv[1:] = [
        "Mjlab-Velocity-Flat-Unitree-G1",
        f"--env.scene.num-envs={job.workload.worlds}",
        f"--agent.max-iterations={1 + job.iterations}",
        "--agent.logger=tensorboard",  # the default is wandb
        "--agent.upload-model=False",
    ]
    train()


if __name__ == "__main__":
    main()
