"""What a task file may say, and the steps that follow from it."""

import contextlib
import json

import pytest
import trimesh
from hypothesis import given, strategies
from task_helpers import record, saved, task_file

from helpers import ROOT
from twinstep import TwinstepError
from twinstep.taskfile.files import read_task_file, task_from_record, write_task_file
from twinstep.taskfile.steps import steps_of
from twinstep.taskfile.words import absent_words, instruction, read_back

STACK = "on:blue cube:green cube"


def steps(task, widest=0.04):
    return [(step.skill, step.goal.object) for step in steps_of(task, widest)]


def test_a_file_as_it_is_typed_means_the_same_as_a_clean_one(tmp_path):
    typed = {
        "Format": 1,
        "Objects": [
            {"Name": "Blue  Cube", "Color": "BLUE", "size": "2,5 cm"},
            {"name": "gray sphere ", "size": ["28 mm", 0.028, "2.8cm"], "shape": None},
        ],
        "GOALS": [{"predicate": "Left of", "object": "blue cube", "target": "Gray Sphere"}],
    }
    (tmp_path / "typed.json").write_text(json.dumps(typed, indent=1), "utf-16", newline="\r\n")
    task = read_task_file(tmp_path / "typed.json")
    assert task == task_file("left_of:blue cube:gray sphere")
    assert (task.objects[1].shape, task.objects[1].colour) == ("ball", "grey")


def test_a_written_file_reads_back_the_same(tmp_path):
    task = task_file(STACK, never="moved:green cube", plan=[{"skill": "place", "goal": 0, "clearance": 0.01}])
    write_task_file(task, tmp_path / "task.json")
    assert read_task_file(tmp_path / "task.json") == task


@pytest.mark.parametrize("path", sorted((ROOT / "examples/tasks").glob("*.json")), ids=lambda path: path.name)
def test_the_examples_name_all_that_is_on_their_tables(path):
    assert absent_words(read_task_file(path)) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (record(STACK, format=2), "format 2, not 1. Upgrade"),
        (record(STACK, code="import os"), "Unknown entry 'code'"),
        (record("under:blue cube:green cube"), "Unknown value of goals.predicate"),
        (record("lifted:banana"), "The banana needs a shape"),
        (record(STACK) | {"objects": [{"name": "blue cube"}]}, "Unknown object 'green cube'"),
        (record(STACK, sizes={"blue cube": 25}), "A number is in metres"),
        (record(STACK, sizes={"blue cube": [0.02, 0.03, 0.02]}), "Make it a box"),
        (record(f"{STACK},on:green cube:blue cube"), "cannot each be on the other"),
        (record(f"{STACK},in:blue cube:tray"), "It cannot be that"),
        (record(f"{STACK},on:red cube:green cube"), "cannot all be on the green cube"),
        (record("in:tray:red cube"), "fixed to the table"),
        (record("in:red cube:blue cube"), "Nothing goes in the blue cube"),
        (record("on:red cube:blue ball"), "which is round"),
        (record("in:red cube:tray", sizes={"tray": 0.03}), "too small for the red cube"),
        (record("in:red cube:tray", never="lifted:red cube"), "without lifting it"),
        (record(STACK, never="moved:blue cube"), "must never be moved"),
        (record(STACK, starts=STACK), "nothing to do"),
        (record(STACK, starts="on:red cube:blue cube"), "in the way"),
        (record("open:drawer,closed:drawer"), "It cannot be that"),
        (record("toppled:red cube"), "not tall enough"),
        (record(STACK, rewards=[{"term": "reach", "goal": 1, "weight": 1}]), "There is no goal 1"),
        (record(STACK, plan=[{"skill": "push", "goal": 0}]), "'push' cannot bring about"),
        (record(STACK, plan=[{"skill": "pick", "object": "blue cube"}]), "must place or lift"),
        (record(STACK, sizes={"blue cube": 0.05}), "50 mm wide, and the gripper takes at most 40"),
    ],
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(TwinstepError, match=message):
        steps(task_from_record(content))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1,}', "not JSON"),
        ('{"goals": [], "goals": []}', "given twice"),
        ("[" * 10**5, "not JSON"),
    ],
    ids=["comma", "twice", "deep"],
)
def test_text_that_is_no_task_is_refused(tmp_path, text, message):
    (tmp_path / "task.json").write_text(text)
    with pytest.raises(TwinstepError, match=message):
        read_task_file(tmp_path / "task.json")


ANY_JSON = strategies.recursive(
    strategies.none()
    | strategies.integers()
    | strategies.floats()
    | strategies.sampled_from(["", "mesh", "3 cm"]),
    lambda inner: (
        strategies.lists(inner, max_size=4) | strategies.dictionaries(strategies.just("name"), inner)
    ),
    max_leaves=6,
)


@given(
    strategies.sampled_from(["name", "shape", "colour", "size", "mesh", "vertices", "goals", "plan"]),
    ANY_JSON,
)
def test_any_value_in_any_place_is_read_or_refused(key, value):
    content = record(STACK)
    (content if key in ("goals", "plan") else content["objects"][0])[key] = value
    with contextlib.suppress(TwinstepError):
        assert len(task_from_record(content).objects) == 2


def test_supports_are_placed_first_and_a_drawer_is_opened_on_the_way():
    tower = task_file("on:red cube:blue cube,on:blue cube:green cube")
    assert steps(tower) == [("place", "blue cube"), ("place", "red cube")]
    away = task_file("closed:drawer,in:red cube:drawer", starts="closed:drawer")
    assert steps(away) == [("open", "drawer"), ("place", "red cube"), ("close", "drawer")]
    assert steps_of(away, 0.04)[0].until == 1


def test_what_may_not_be_lifted_or_cannot_be_gripped_is_pushed():
    assert steps(task_file("on:red cube:mat", never="lifted:red cube")) == [("push", "red cube")]
    wide = task_file("on:red cube:mat", sizes={"red cube": 0.05})
    assert (steps(wide, 0.04), steps(wide, 0.06)) == ([("push", "red cube")], [("place", "red cube")])


def test_a_tray_without_a_size_grows_to_hold_its_things():
    task = task_file("in:red cube:tray,in:blue cube:tray,in:green cube:tray")
    assert task.thing("tray").size[1] > 3 * 0.025 + 0.04


def test_a_mesh_is_kept_as_its_hull_and_scaled_to_its_size(tmp_path):
    trimesh.creation.icosphere(4, 30).apply_scale([1, 1, 0.5]).export(tmp_path / "pebble.stl")
    content = record("lifted:pebble")
    content["objects"][0]["mesh"] = "pebble.stl"
    with pytest.raises(TwinstepError, match="A number is in metres"):  # it was drawn in millimetres
        read_task_file(saved(tmp_path, content))
    content["objects"][0]["size"] = "3 cm"
    task = read_task_file(saved(tmp_path, content))
    assert task.objects[0].size == pytest.approx((0.03, 0.03, 0.015))
    write_task_file(task, tmp_path / "whole.json")
    (tmp_path / "pebble.stl").unlink()
    assert read_task_file(tmp_path / "whole.json") == task
    with pytest.raises(TwinstepError, match="must be a file beside the task"):  # as inside a policy file
        task_from_record(content)


def test_a_task_is_read_back_and_its_instruction_compared_with_its_table():
    task = task_file("on:red cube:white mat", never="lifted:red cube")
    assert read_back(task).splitlines()[1:] == [
        "It is done when the red cube is on the white mat.",
        "It fails if the red cube is lifted.",
    ]
    assert instruction(task) == "put the red cube on the white mat"
    assert absent_words(task_file(STACK, instruction="put the purple ball on the blue block")) == [
        "purple",
        "ball",
    ]
    assert absent_words(task_file("on:red cube:white mat", instruction="move the white cube")) == [
        "white cube"
    ]
