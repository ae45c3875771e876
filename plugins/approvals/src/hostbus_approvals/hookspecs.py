"""The hooks that approvals adds."""

from hostbus import hookspec

from .questions import Answer, Question


@hookspec(firstresult=True)
def hostbus_ask_person(question: Question) -> Answer | None:
    """Put *question* to a person, and return `True` or `Deny`. While any plugin has this hook, no terminal is used.

    Return `None` if nobody can answer now: the request is then stored for `hostbus approve`. It fires only when no
    stored answer fits, may fire for several calls at once, and is cancelled with the call and at shutdown.
    """
