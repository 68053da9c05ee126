"""How the tabletop tasks are asked for. Training never meets the unseen ones."""

PLACE = (
    "put the {object} in the {goal}",
    "place the {object} into the {goal}",
    "pick up the {object} and put it in the {goal}",
    "move the {object} to the {goal}",
    "drop the {object} in the {goal}",
    "the {object} goes in the {goal}",
    "take the {object} over to the {goal}",
    "into the {goal}, set the {object}",
    "please grab the {object} and leave it inside the {goal}",
    "the {goal} should get the {object}",
)
UNSEEN_PLACE = (
    "could you transfer the {object} to the {goal}?",
    "deposit the {object} within the {goal}",
    "I want the {object} to end up in the {goal}",
    "tidy the {object} away, using the {goal}",
)
LIFT = (
    "lift the {object}",
    "pick up the {object}",
    "raise the {object} off the table",
    "please grab the {object} and hold it up",
)
UNSEEN_LIFT = ("could you hoist the {object}?", "I want the {object} in the air")
PUSH = (
    "push the {object} onto the {goal}",
    "slide the {object} to the {goal}",
    "please shove the {object} over to the {goal}",
    "onto the {goal}, push the {object}",
)
UNSEEN_PUSH = ("could you nudge the {object} to the {goal}?", "I want the {object} swept onto the {goal}")
