"""From what a user says to what a policy takes: the sentence itself, or the order that it is grounded to."""

from collections.abc import Callable

from twinstep_deploy.arm.grounding import DeclinedError, Grounder, Grounding
from twinstep_deploy.arm.images import Image
from twinstep_deploy.arm.orders import ORDERS, Order
from twinstep_deploy.arm.policy import ChunkPolicy
from twinstep_deploy.arm.sentences import check_instruction
from twinstep_deploy.errors import TwinstepError


def grounder_of(policy: ChunkPolicy) -> Grounder | None:
    return getattr(policy, "grounder", None)


class Interpreter:
    def __init__(self, policy: ChunkPolicy) -> None:
        """It loads the grounder's models, so make it before the arm moves."""
        self._takes_orders = policy.chunking.encoder == ORDERS
        self.grounder = grounder_of(policy)
        if self.grounder:
            self.grounder.load()

    def objection(self, sentence: str) -> str | None:
        """Why it will decline whatever is on the table, or None."""
        check_instruction(sentence)
        if self.grounder:
            try:
                self.grounder.parse(sentence)
            except DeclinedError as reason:
                return str(reason)
        elif self._takes_orders:
            Order.read(sentence)
        return None

    def __call__(self, sentence: str, picture: Callable[[str, int], Image]) -> Grounding:
        """`picture` takes a camera's name and the least size. Without a grounder, there is no message."""
        if objection := self.objection(sentence):
            return Grounding(None, objection)
        if not self.grounder:
            return Grounding(sentence, "")
        frame = picture(self.grounder.camera, self.grounder.size)
        require_sharp_enough(self.grounder, frame.shape[1], frame.shape[0])
        return self.grounder(frame, sentence)


def require_sharp_enough(grounder: Grounder, width: int, height: int) -> None:
    """In an enlarged picture it would miss objects, and say that they are absent."""
    if max(width, height) < grounder.size:
        raise TwinstepError(
            f"This policy finds objects in a picture of {grounder.size} pixels, and that of the camera "
            f"{grounder.camera!r:.40} has only {width} × {height}. Give it a larger one."
        )
