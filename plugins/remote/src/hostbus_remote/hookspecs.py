"""The hook that remote adds."""

from hostbus import Session, hookspec


@hookspec(firstresult=True)
def hostbus_node(session: Session) -> str | None:
    """Return the node that all of *session*'s commands run on, whatever their route or `node`."""
