"""Starting, resuming and stopping a session's turn."""

from collections.abc import Sequence

from hostbus import ConfigError, HostbusError, ModelError, Session, in_thread, require_session, session_summary
from hostbus.commands.work import presets_with_work

from ..console import Console
from ..pages import Visit
from .attachments import with_attachments


async def send(visit: Visit) -> None:
    """Whatever can be refused is refused here, while the person still has the draft."""
    session = await visit.session(visit["id"])
    if session.shared:
        raise ConfigError("A workspace's own session has no turns. Start a new session.")
    if not (visit.get("prompt").strip() or visit.uploads):
        raise ConfigError("The message is empty.")
    _require_idle(visit)
    models = visit.get("models").replace(",", " ").split()
    if not (models or session.host.preset.settings.model):
        raise ConfigError("Name a model as PROVIDER:NAME, such as openai:NAME or anthropic:NAME.")
    await session.models(models)
    prompt = await in_thread(lambda: with_attachments(visit.get("prompt"), visit.uploads, session.workspace))
    visit.console.start_turn(session.id, _drive(visit.console, [session], prompt, models))


async def resume(visit: Visit) -> str:
    _require_idle(visit)
    row = require_session(visit.store, visit["id"])
    presets = visit.store.look(lambda db: presets_with_work(db, row))
    sessions = [await visit.session(row["id"], preset) for preset in presets]
    visit.console.start_turn(row["id"], _drive(visit.console, sessions, None, ()))
    return "Resumed."


async def stop(visit: Visit) -> str:
    if not (turn := visit.console.turns.get(visit["id"])):
        raise ConfigError("This console is not running that session. Its jobs can be cancelled one by one.")
    turn.cancel()
    return "Stopping."


def _require_idle(visit: Visit) -> None:
    row = require_session(visit.store, visit["id"])
    if not row["shared"] and session_summary(visit.store, row)["state"] == "running":
        raise HostbusError("SESSION_BUSY", f"{row['id']} is running. Wait for it, or stop it.")


async def _drive(console: Console, sessions: Sequence[Session], prompt: str | None, models: Sequence[str]) -> None:
    for session in sessions:
        async with console.using(session):
            try:
                answer = await session.resume(prompt, model=models)
            except HostbusError as error:
                raise HostbusError(error.code, f"The session {session.id} stopped: {error}") from error
        if answer.cut_short and not answer.finished_at:
            raise ModelError(f"In the session {session.id}, the model reached its limit on output.")
