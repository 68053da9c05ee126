"""ViPR: the numbers of a plan's weakest step, searched by the cross-entropy method over parallel rollouts."""

import dataclasses

import torch

from twinstep.env.environment import Env
from twinstep.env.goals.agenda import stage
from twinstep.env.goals.build import plan_of
from twinstep.env.goals.expert import Expert, Numbers
from twinstep.env.planner import Variant
from twinstep.experts.trials import play
from twinstep.randomness import Random

_ROUNDS = 3
_ELITE_SHARE = 0.25
_BOLDEST = 2.0


def refine(env: Env, expert: Expert, step: int, random: Random) -> Expert:
    """Each world tries numbers of its own, and the best worlds' become the next round's mean."""
    shape = (len(plan_of(env.task).steps), len(Variant._fields))
    variants = torch.tensor(expert.variants) if expert.variants else torch.zeros(shape)
    mean = torch.zeros(shape[1])
    spread = torch.full_like(mean, 0.8)
    for _ in range(_ROUNDS):
        tried = (mean + spread * random.normal(env.num_envs, shape[1])).clamp(-_BOLDEST, _BOLDEST)
        trial = play(env, expert, lambda env, own=tried: own * (stage(env).index == step)[:, None])  # type: ignore[misc]
        # Of equal successes, the plainer is the safer.
        score = 2 * trial.passed + trial.progress.where(~trial.passed, 0) - 0.01 * tried.norm(dim=1)
        elite = tried[score.topk(max(2, round(_ELITE_SHARE * env.num_envs))).indices]
        mean = elite.mean(0)
        spread = elite.std(0).clamp(min=0.2)
        if not trial.passed.any():  # numbers will not make up for a skill that is missing
            break
    variants[step] += mean
    rounded: list[Numbers] = variants.double().round(decimals=3).tolist()
    return dataclasses.replace(expert, variants=tuple(map(tuple, rounded)))  # type: ignore[arg-type]
