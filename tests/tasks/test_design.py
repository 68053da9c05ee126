"""Tasks from sentences: the small model's recorded replies, and scripted ones that are wrong."""

import dataclasses
import json
import subprocess
import sys

import pytest
from design_helpers import SMALL_MODEL, Scripted, completion, said, serving, steps

from twinstep.cli import task_design
from twinstep.design import (
    Refusal,
    design_task,
    open_model,
    propose_rewards,
    propose_tasks,
    repair_task,
    things_named,
)
from twinstep.errors import TwinstepError
from twinstep.taskfile.files import read_task_file, task_from_record, write_task_file
from twinstep.taskfile.steps import steps_of

TABLE = things_named(["red cube", "green cube", "blue cube", "yellow ball", "tray", "mat"])
ACCEPTED = [
    ("Drop the yellow ball into the tray.", None, ["in / yellow ball / tray"], [], []),
    ("The blue cube should end up underneath the red cube.", None, ["on / red cube / blue cube"], [], []),
    ("Nudge the red cube onto the mat.", None, ["on / red cube / mat"], [], ["lifted / red cube"]),
    ("Push the tall blue cylinder over.", None, ["toppled / tall blue cylinder"], [], []),
    (
        "Pick up the red cube and put it on top of the green cube.",
        None,
        ["on / red cube / green cube"],
        [],
        [],
    ),
    (
        "Stack the green cube on the red cube, then put the blue cube on top.",
        None,
        ["on / green cube / red cube", "on / blue cube / green cube"],
        [],
        [],
    ),
    (
        "Open the drawer, put the red cube inside, and close it again.",
        None,
        ["in / red cube / drawer", "closed / drawer"],
        ["closed / drawer"],
        [],
    ),
    (
        "Take the green cube out of the drawer and put it on the mat.",
        None,
        ["on / green cube / mat"],
        ["in / green cube / drawer"],
        [],
    ),
    (
        "Leave the red cube alone and move the green one onto the mat",
        TABLE,
        ["on / green cube / mat"],
        [],
        ["moved / red cube"],
    ),
    (
        "Put all the cubes in the tray.",
        TABLE,
        [f"in / {x} cube / tray" for x in ("red", "green", "blue")],
        [],
        [],
    ),
]
WIDE = task_from_record(
    {
        "format": 1,
        "instruction": "Put the red cube in the tray, and leave the ball alone.",
        "objects": [{"name": "red cube", "size": 0.05}, {"name": "blue ball"}, {"name": "tray"}],
        "goals": [{"predicate": "in", "object": "red cube", "target": "tray"}],
        "never": [{"predicate": "moved", "object": "blue ball"}],
    }
)
TOO_WIDE = "The red cube is 50 mm wide, and the gripper takes at most 45 mm."
SHRINK = {"changes": ["shrink the red cube"]}


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def recorded(server):
    return open_model(SMALL_MODEL, server.url)


@pytest.mark.parametrize(
    ("sentence", "objects", "goals", "starts", "never"), ACCEPTED, ids=[x[0] for x in ACCEPTED]
)
def test_a_sentence_becomes_its_task(sentence, objects, goals, starts, never, recorded):
    task = design_task(sentence, recorded, objects=objects).task
    assert [said(task.goals), said(task.starts), said(task.never)] == [goals, starts, never]
    assert task.instruction == sentence
    assert objects is None or [x.name for x in task.objects] == [x.name for x in objects]


@pytest.mark.parametrize(
    ("sentence", "reason"),
    [
        ("Put the red cube and the banana in the tray", "banana"),
        ("Throw the red cube into the tray", "Throw"),
        ("Balance the red cube on the yellow ball", "round"),
    ],
)
def test_the_impossible_is_refused(sentence, reason, recorded):
    with pytest.raises(Refusal, match=reason):
        design_task(sentence, recorded)


class Agreeable:
    """Finds every word unimportant, takes every step on offer, and never objects."""

    name = "agreeable"

    def reply(self, messages, schema):
        fields = schema["properties"]
        return {"meaning": "unimportant"} if "meaning" in fields else steps(*fields["steps"]["items"]["enum"])


@pytest.mark.parametrize(
    ("sentence", "reason"),
    [
        ("Put the purple ball in the tray", "purple ball"),
        ("Put the red ball in the tray", "red ball"),
        ("Put the silver cube in the tray", "silver cube"),
        ("Put the banana in the tray", "banana"),
        ("Put the orange on the red cube", "orange"),
        ("Put the cube in the tray", "unclear which"),
        ("Put all four cubes in the tray", "four cubes"),
        ("Put the red cube in the tray and open the drawer", "drawer"),
        ("Put the red cube in the tray and polish the ball", "polish"),
        ("Put the red cube in the tray and dance", "dance"),
        ("Put the red cube 5 cm to the left of the ball", "5 cm"),
        ("Put the red cube behind the ball", "behind"),
        ("Put the red cube inside the blue cube", "inside"),
        ("Put the red cube under the tray", "under"),
        ("Put the tray on the red cube", "the tray on"),
        ("Take the red cube off the mat and put it on the table", "on the table"),
        ("Put the red cube in the tray, then put the red cube on the mat", "red cube"),
        ("Push the red cube into the tray", "without lifting"),
    ],
)
def test_no_model_can_bend_a_sentence_into_another_task(sentence, reason):
    with pytest.raises(Refusal, match=reason):
        design_task(sentence, Agreeable(), objects=TABLE)


def test_a_step_that_is_left_out_is_asked_for_and_goes_where_the_sentence_has_it():
    model = Scripted(steps("put the blue cube on the mat"), steps("put the red cube in the tray"))
    design = design_task("Put the red cube in the tray and the blue cube on the mat.", model)
    assert said(design.task.goals) == ["in / red cube / tray", "on / blue cube / mat"]
    assert "leave out" in design.exchange["questions"][1]["messages"][-1]["content"]


def test_a_failure_of_meaning_goes_back_three_times_at_most():
    cubes = ["red cube", "green cube", "blue cube", "pink cube", "grey cube", "black cube"]
    model = Scripted(*(steps(f"put the {cube} in the tray") for cube in cubes))
    with pytest.raises(Refusal, match="leave out"):
        design_task("Put all the cubes in the tray.", model, objects=things_named([*cubes, "tray"]))
    assert len(model.questions) == 1 + 3


def test_steps_that_clash_go_back():
    up = "put the red cube on the green cube"
    model = Scripted(steps(up, "put the green cube on the red cube"), steps(up))
    assert said(design_task("Stack the red cube and the green cube.", model).task.goals) == [
        "on / red cube / green cube"
    ]


def test_the_model_may_refuse_and_may_explain_an_unfamiliar_word():
    with pytest.raises(Refusal, match="more than the arm can do"):
        design_task("Lift the red cube.", Scripted(steps("lift the red cube", complete=False)))
    model = Scripted({"meaning": "push"}, steps("push the red cube on the mat"))
    assert said(design_task("Shunt the red cube to the mat.", model).task.never) == ["lifted / red cube"]


def test_a_repair_narrows_what_is_too_wide(recorded):
    repaired = repair_task(WIDE, TOO_WIDE, recorded)
    assert steps_of(repaired, widest_grip=0.045)
    assert dataclasses.replace(repaired.resized("red cube", (0.05,) * 3), plan=(), rewards=()) == WIDE


@pytest.mark.parametrize(
    "more",
    [
        {"goals": [{"predicate": "lifted", "object": "red cube"}]},
        {"never": []},
        {"instruction": "Rest."},
        {"the red cube": {"width_mm": 30, "shape": "ball"}},
    ],
)
def test_a_repair_cannot_change_what_is_asked(more):
    reply = {"the red cube": {"width_mm": 30}}
    assert repair_task(WIDE, TOO_WIDE, Scripted(SHRINK, reply)) == WIDE.resized("red cube", (0.03,) * 3)
    with pytest.raises(TwinstepError, match="schema"):
        repair_task(WIDE, TOO_WIDE, Scripted(SHRINK, reply | more))


def test_a_repair_that_makes_no_sense_goes_back_three_times_at_most():
    shrunk = [{"changes": ["shrink the tray"]}, {"the tray": {"width_mm": 20, "height_mm": 16}}]
    toppled, placed = (
        [{"changes": ["change the plan"]}, {"plan": [{"skill": skill, "goal": 0, "clearance_mm": 1}]}]
        for skill in ("topple", "place")
    )
    model = Scripted(*shrunk, *toppled, *shrunk, *placed)
    assert [(x.skill, x.clearance) for x in repair_task(WIDE, "It misses.", model).plan] == [("place", 0.001)]
    assert "too small" in model.questions[2][0][-1]["content"]
    with pytest.raises(TwinstepError, match="too small"):
        repair_task(WIDE, "It misses.", Scripted(*shrunk * 4, *placed))


def test_reward_candidates_differ(recorded):
    candidates = propose_rewards(WIDE, "The cube is held, and never reaches the tray.", recorded, 3)
    weights = [steps_of(dataclasses.replace(WIDE, rewards=x), 1)[0].rewards for x in candidates]
    assert len({json.dumps(each) for each in weights}) == 3


def test_proposals_vary_and_their_instructions_mean_their_goals(recorded):
    objects = things_named(["red cube", "blue cube", "tray", "drawer"])
    tasks = [design.task for design in propose_tasks(objects, recorded, 6, robot="so101", seed=0)]
    assert len({frozenset(task.goals) for task in tasks}) == 6
    assert len({len(task.goals) for task in tasks}) >= 2
    assert len({goal.predicate for task in tasks for goal in task.goals}) >= 4
    for task in tasks:
        again = design_task(task.instruction, Agreeable(), objects=objects).task
        assert (set(again.goals), set(again.never)) == (set(task.goals), set(task.never))


def test_one_cube_allows_one_task():
    assert len(propose_tasks(things_named(["red cube"]), Scripted(), 3)) == 1


def new(server, out, *more, sentence=ACCEPTED[0][0]):
    task_design.new(
        [sentence, "--model", "small", "--endpoint", server.url, "--out", str(out), *map(str, more)]
    )


def test_new_writes_the_task_and_the_exchange_but_not_the_key(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TWINSTEP_LLM_API_KEY", "sk-secret")
    out = tmp_path / "ball.json"
    new(server, out)
    assert server.requests[-1]["headers"]["Authorization"] == "Bearer sk-secret"
    assert said(read_task_file(out).goals) == ["in / yellow ball / tray"]
    exchange = json.loads((tmp_path / "ball.exchange.json").read_text())
    assert (exchange["format"], exchange["questions"][0]["messages"]) == (1, server.requests[-1]["messages"])
    printed = capsys.readouterr().out
    assert "the yellow ball is in the tray" in printed
    assert printed.endswith(f"twinstep task check {out}\n")
    assert "sk-secret" not in printed + "".join(file.read_text() for file in tmp_path.iterdir())
    new(server, out, "--force", "--json")
    assert json.loads(capsys.readouterr().out)["file"] == str(out)


def test_new_checks_its_flags_first_and_writes_nothing_on_a_refusal(server, tmp_path):
    (tmp_path / "old.json").write_text("mine")
    asked = len(server.requests)
    for flags, reason in [
        (["old.json"], "--force"),
        (["a.txt"], "json"),
        (["a.json", "--robot", "none"], "robot"),
    ]:
        with pytest.raises(TwinstepError, match=reason):
            new(server, tmp_path / flags[0], *flags[1:])
    assert len(server.requests) == asked
    with pytest.raises(Refusal):
        new(server, tmp_path / "a.json", "--objects", "red cube, tray")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("old.json", "mine")]


def test_the_objects_of_a_task_file_keep_their_meshes(tmp_path):
    corners = [[0, 0, 0], [0.03, 0, 0], [0, 0.02, 0], [0, 0, 0.02]]
    objects = [{"name": "mug", "vertices": corners}, {"name": "tray", "size": 0.1}]
    table = task_from_record(
        {"format": 1, "objects": objects, "goals": [{"predicate": "lifted", "object": "mug"}]}
    )
    write_task_file(table, tmp_path / "table.json")
    with serving(completion(steps("put the mug in the tray"))) as server:
        new(
            server,
            tmp_path / "mug.json",
            "--objects",
            tmp_path / "table.json",
            sentence="Put the mug in the tray.",
        )
    assert read_task_file(tmp_path / "mug.json").objects == table.objects


def test_propose_writes_a_folder(server, tmp_path, capsys):
    flags = ["--model", "small", "--endpoint", server.url, "--out", str(tmp_path / "tasks"), "--json"]
    task_design.propose(["--objects", "red cube, blue cube, tray, drawer", "--count", "2", *flags])
    tasks = json.loads(capsys.readouterr().out)["tasks"]
    assert len({read_task_file(saved["file"]).goals for saved in tasks}) == 2


def test_importing_needs_no_torch():
    code = "import sys, twinstep.design, twinstep.cli.task_design; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_small_model_designs_tasks_locally():
    model = open_model(SMALL_MODEL)
    for sentence, _, goals, *_ in ACCEPTED[5:7]:
        assert said(design_task(sentence, model).task.goals) == goals
    with pytest.raises(Refusal, match="Throw"):
        design_task("Throw the red cube into the tray", model)
