"""Starting, resuming and stopping a session's turn."""

from collections.abc import Sequence

from hostbus import ConfigError, HostbusError, ModelError, Session, in_thread, require_session, session_summary
from hostbus_terminal import presets_with_work

from ..console import Console
from ..pages import Visit
from .attachments import with_attachments
from .settings import typed_models


async def send(visit: Visit) -> None:
    """Whatever can be refused is refused here, while the person still has the draft."""
    session = await visit.session(visit["id"])
    if session.shared:
        raise ConfigError("A workspace's own session has no turns. Start a new session.")
    if not (visit.get("prompt").strip() or visit.uploads):
        raise ConfigError("The message is empty.")
    _require_idle(visit, session.id)
    models = typed_models(visit)
    if not (models or session.host.preset.settings.model):
        raise ConfigError("Name a model as PROVIDER:NAME, such as openai:NAME or anthropic:NAME.")
    await session.models(models)
    prompt = await in_thread(lambda: with_attachments(visit.get("prompt"), visit.uploads, session.workspace))
    _start(visit.console, session.id, [session], prompt, models)


async def resume(visit: Visit) -> str:
    await resume_session(visit, visit["id"])
    return "Resumed."


async def resume_session(visit: Visit, session_id: str) -> None:
    _require_idle(visit, session_id)
    row = require_session(visit.store, session_id)
    presets = visit.store.look(lambda db: presets_with_work(db, row))
    _start(visit.console, session_id, [await visit.session(session_id, preset) for preset in presets], None, ())


async def stop(visit: Visit) -> str:
    if not (turn := visit.console.turns.get(visit["id"])):
        raise ConfigError("This console is not running that session. Its jobs can be cancelled one by one.")
    turn.cancel()
    return "Stopping."


def _busy(session_id: str) -> HostbusError:
    return HostbusError("SESSION_BUSY", f"{session_id} is running. Wait for it, or stop it.")


def _require_idle(visit: Visit, session_id: str) -> None:
    row = require_session(visit.store, session_id)
    if not row["shared"] and session_summary(visit.store, row)["state"] == "running":
        raise _busy(session_id)


def _start(
    console: Console, session_id: str, sessions: Sequence[Session], prompt: str | None, models: Sequence[str]
) -> None:
    """*sessions* are the one session, on a host for each preset that has work in it."""
    if session_id in console.turns:
        raise _busy(session_id)
    task = console.turns[session_id] = console.start(_drive(console, sessions, prompt, models))
    task.add_done_callback(lambda _: console.turns.pop(session_id))


async def _drive(console: Console, sessions: Sequence[Session], prompt: str | None, models: Sequence[str]) -> None:
    for session in sessions:
        with console.hosts.kept(session.host):
            try:
                answer = await session.resume(prompt, model=models)
            except HostbusError as error:
                raise HostbusError(error.code, f"The session {session.id} stopped: {error}") from error
        if answer.cut_short and not answer.finished_at:
            raise ModelError(f"In the session {session.id}, the model reached its limit on output.")
