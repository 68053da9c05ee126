"""The error that stands for a user's mistake."""


class TwinstepError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""
