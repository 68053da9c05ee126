"""so101-tidy: its tables and sentences, the backbone that takes orders, and the grounder."""

import dataclasses
import json
import re

import numpy as np
import pytest
import torch

import twinstep
from twinstep import vla
from twinstep.env.adapters.chunked import Worlds
from twinstep.env.goals.agenda import stage
from twinstep.env.goals.tidying import DECLINED, THINGS
from twinstep.env.terms.arrangement import instructions, sentences
from twinstep.evaluation.conditions import unseen_worlds
from twinstep.evaluation.evaluators import TabletopEvaluator
from twinstep.evaluation.language import LanguageEvaluator
from twinstep.evaluation.rollout import rollout
from twinstep.vla.grounding.sentences import Sentences
from twinstep_deploy.arm.grounding import GROUNDER_KEY, TAGS, Grounder
from twinstep_deploy.arm.orders import JOBS, Order, encode_orders
from twinstep_tasks.tidy_words import WORDING


@pytest.fixture(scope="module")
def tidy():
    return twinstep.load_task("so101-tidy")


@pytest.fixture(scope="module")
def grounded():
    return vla.load_policy("so101-tidy")


def scenes(task, split):
    table = dataclasses.replace(task.events["arrangement"], split=split)
    return [table.scene(seed) for seed in range(300)]


def objects(scene):
    return [(colour, thing.shape) for colour, thing in zip(scene.colours[:4], THINGS.all, strict=False)]


def test_training_meets_nothing_that_is_held_out(tidy):
    drawn = scenes(tidy, "seen")
    assert {scene.job for scene in drawn} == set(range(len(JOBS)))
    assert all(len(set(objects(scene))) == 4 for scene in drawn)
    met = {name for scene in drawn for name in objects(scene)}
    assert len(met) == 2 * len(WORDING.colours) - len(WORDING.unseen_pairs)
    assert not met & set(WORDING.unseen_pairs)
    unseen = {
        *WORDING.unseen_colours,
        *WORDING.unseen_other_nouns,
        *sum(WORDING.unseen_synonyms.values(), ()),
    }
    source = Sentences(WORDING, ["crimson", "banana", "table"], 0)
    said = " ".join(re.sub(r"\bcan you\b", "", source.draw().sentence) for _ in range(2000))
    assert not unseen & set(re.findall(r"\w+", said))


def test_in_each_split_the_sentence_names_what_it_should(tidy):
    for split in ("pairs", "colours", "asides"):
        for scene in scenes(tidy, split):
            colour, shape = objects(scene)[scene.thing]
            assert f"{colour} {shape}" in scene.sentence
            assert ((colour, shape) in WORDING.unseen_pairs) == (split == "pairs")
            assert (colour in WORDING.unseen_colours) == (split == "colours")
            assert (" ".join(objects(scene)[scene.other]) in scene.sentence) == (split == "asides")
    for scene in scenes(tidy, "absent"):
        named = [index for index, name in enumerate(objects(scene)) if " ".join(name) in scene.sentence]
        assert named == [scene.target] * (JOBS[scene.job] == "stack")
    assert not any(re.search("cube|cylinder|red|blue", scene.sentence) for scene in scenes(tidy, "synonyms"))


def test_an_order_says_where_the_named_things_are(tidy):
    env = twinstep.Env(tidy, 32)
    orders = encode_orders(instructions(env))
    now = stage(env)
    np.testing.assert_allclose(orders[:, 5:7], now.point[:, :2], atol=0.012)
    moves = orders[:, :3].any(1)
    np.testing.assert_allclose(orders[moves, 7:], now.goal[moves, :2], atol=0.012)
    assert not now.holds.any()
    with pytest.raises(twinstep.TwinstepError, match="acts on orders"):
        Order.read("put the red cube in the tray")


def test_where_the_object_is_absent_success_is_to_say_so_and_elsewhere_that_fails(tidy):
    for split, outcome in (("absent", [True, False]), ("seen", [False, False])):
        task = dataclasses.replace(LanguageEvaluator().on_split(tidy, split), episode_seconds=1.0)
        env = unseen_worlds(task, 2, "cpu", 0)
        env.buffer(DECLINED)[0] = 1
        episodes = rollout(env, lambda rows, env=env: env.held_targets()[rows, None])
        assert episodes.passed.tolist() == outcome
        assert episodes.fell.tolist() == [split == "seen", False]


def test_a_users_own_wording_stays_text(tidy):
    wording = "{0.a} shift {object} to {goal}"
    (task,) = LanguageEvaluator(instruction=wording).cases(tidy, {}).values()
    assert all(
        re.fullmatch(r"{0\.a} shift \w+ \w+ to (\w+ )?tray", x) for x in sentences(twinstep.Env(task, 4))
    )
    (task,) = (
        TabletopEvaluator(instruction=wording).cases(twinstep.load_task("so101-pick-place"), {}).values()
    )
    assert all(
        re.fullmatch(r"{0\.a} shift \w+ cube to \w+ tray", x) for x in sentences(twinstep.Env(task, 4))
    )
    with pytest.raises(twinstep.TwinstepError, match="Did you mean 'object'"):
        TabletopEvaluator(instruction="move the {objet}")


def test_the_taggers_labels_mark_the_words_of_the_object():
    source = Sentences(WORDING, ["table"], 1)
    for example in (source.draw() for _ in range(200)):
        noun = "".join(
            x for x, tag in zip(example.sentence, example.tags, strict=True) if TAGS[tag] == "object noun"
        )
        assert not noun or re.search(rf"(^|\W){noun}($|\W)", example.sentence)


def test_the_shipped_finder_sees_each_thing_where_it_is(tidy, grounded):
    env = unseen_worlds(tidy, 6, "cpu", 0)
    frames = Worlds(env, "cpu", ("front",), 224).views().images[:, 0].numpy()
    for frame, places in zip(frames, stage(env).table.all.pos, strict=True):
        seen = grounded.grounder.find(frame)
        for thing, place in zip(THINGS.all[:4], places, strict=False):
            nearest = min(seen, key=lambda each: np.hypot(*(each.place - place[:2].numpy())))
            assert (nearest.kind, nearest.place) == (
                thing.shape,
                pytest.approx(place[:2].tolist(), abs=0.006),
            )


def test_the_shipped_skills_carry_out_true_orders(grounded):
    result = vla.evaluate(grounded, episodes=32, settings={"exam.oracle": True})
    assert result.splits["seen"].successes >= 24


def test_a_damaged_grounder_is_refused(grounded):
    record = json.loads(grounded.attachments[GROUNDER_KEY])
    record["to_table"][0][0][0] += 0.01
    with pytest.raises(twinstep.TwinstepError, match="damaged"):
        Grounder(record)


@pytest.mark.slow
def test_the_shipped_grounder_reads_and_declines(tidy, grounded):
    env = unseen_worlds(LanguageEvaluator(job="tray").on_split(tidy, "seen"), 1, "cpu", 0)
    frame = Worlds(env, "cpu", ("front",), 224).views().images[0, 0].numpy()
    names = objects(tidy.events["arrangement"].scene(int(env.buffer("scene"))))
    first, other = (" ".join(names[index]) for index in (0, 3))
    order = Order.read(grounded.grounder(frame, f"skip the {other} and put the {first} in the tray").order)
    assert (order.job, order[1:3]) == (
        "tray",
        pytest.approx(stage(env).table.all.pos[0, 0, :2].tolist(), abs=0.006),
    )
    for sentence, reason in (
        (f"do not put the {first} in the tray", "does not understand"),
        ("put the cube in the tray", "more than one"),
        ("put the banana in the tray", "sees no banana"),
        (f"push the {first} onto the mat", "sees no mat"),
    ):
        assert grounded.grounder(frame, sentence).order is None
        assert reason in grounded.grounder(frame, sentence).message


@pytest.mark.slow
def test_training_on_from_the_shipped_file_keeps_its_grounder(grounded, tmp_path):
    run = vla.reinforce("so101-tidy", out=tmp_path / "rl", steps=64, num_envs=4, video=False, threads=1)
    assert vla.load_policy(run.policy).attachments[GROUNDER_KEY] == grounded.attachments[GROUNDER_KEY]
    assert torch.isfinite(next(vla.load_policy(run.folder).network.parameters())).all()
