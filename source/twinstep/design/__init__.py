"""Tasks designed by a language model. What it writes is data under a schema, and is never run."""

from twinstep.design.model import LanguageModel, Refusal
from twinstep.design.proposals import propose_tasks
from twinstep.design.repairs import propose_rewards, repair_task
from twinstep.design.sentences import Design, design_task
from twinstep.design.table import things_named
from twinstep.errors import require
from twinstep_deploy.errors import missing_extra

__all__ = [
    "Design",
    "LanguageModel",
    "Refusal",
    "design_task",
    "open_model",
    "propose_rewards",
    "propose_tasks",
    "repair_task",
    "things_named",
]


def open_model(name: str, endpoint: str | None = None, timeout: float = 120) -> LanguageModel:
    """The model of this name at an OpenAI-compatible server, which has `timeout` seconds for each reply.

    Without an endpoint it runs here, from the Hugging Face hub or from a folder.
    """
    require(name.strip() and name.isprintable(), "Name the language model.")
    if endpoint is not None:
        from twinstep.design.endpoint import EndpointModel

        return EndpointModel(name, endpoint, timeout)
    try:
        from twinstep.design.local import LocalModel
    except ImportError as error:
        raise missing_extra("language", error) from error
    return LocalModel(name)
