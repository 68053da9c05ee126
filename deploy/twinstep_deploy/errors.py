"""The error that stands for a user's mistake."""


class TwinstepError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


def missing_extra(extra: str, error: ImportError) -> TwinstepError:
    return TwinstepError(
        f"This needs the {extra} extra ({error}). In the checkout, run pip install './deploy[{extra}]' "
        f"on the robot's computer, or pip install '.[{extra}]' where all of twinstep is installed."
    )
