import json

from twinstep.taskfile.files import task_from_record


def conditions(text):
    """From "on:red cube:mat,closed:drawer"."""
    return [
        dict(zip(("predicate", "object", "target"), x.split(":"), strict=False)) for x in text.split(",") if x
    ]


def record(goals, never="", starts="", sizes=None, **others):
    said = conditions(f"{goals},{starts},{never}")
    names = dict.fromkeys(x[key] for x in said for key in ("object", "target") if key in x)
    objects = [{"name": name} | ({"size": sizes[name]} if name in (sizes or {}) else {}) for name in names]
    lists = {"goals": conditions(goals), "never": conditions(never), "starts": conditions(starts)}
    return {"format": 1, "objects": objects} | lists | others


def task_file(*arguments, **options):
    return task_from_record(record(*arguments, **options))


def saved(folder, content, name="task.json"):
    (folder / name).write_text(json.dumps(content))
    return folder / name
