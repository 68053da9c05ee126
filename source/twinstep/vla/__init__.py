"""Flow policies that see and read: demonstrations, imitation, RL, distillation, evaluation and serving."""

from twinstep_deploy.errors import missing_extra

try:
    from twinstep.env.grading import Grader, Passes, Rubric
    from twinstep.env.task import Screen, SuccessCheck
    from twinstep.run.evaluation import evaluate
    from twinstep.run.training import resume
    from twinstep.vla.dataset.reader import Dataset
    from twinstep.vla.demos import record_demonstrations
    from twinstep.vla.foreign import load_policy
    from twinstep.vla.policies import export_policy
    from twinstep.vla.recipe import train_from_file
    from twinstep.vla.stages import distill, ground, imitate, pretrain, reinforce
    from twinstep_deploy.arm.server import open_policy_server
except ModuleNotFoundError as error:
    raise missing_extra("vla", error) from error

__all__ = [
    "Dataset",
    "Grader",
    "Passes",
    "Rubric",
    "Screen",
    "SuccessCheck",
    "distill",
    "evaluate",
    "export_policy",
    "ground",
    "imitate",
    "load_policy",
    "open_policy_server",
    "pretrain",
    "record_demonstrations",
    "reinforce",
    "resume",
    "train_from_file",
]
