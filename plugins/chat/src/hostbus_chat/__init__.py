"""The command `hostbus chat`."""

import sys
from collections.abc import Sequence

from hostbus import ConfigError, Host, Session
from hostbus_terminal import (
    Display,
    command,
    model_option,
    named_session,
    preset_for,
    preset_option,
    say,
    session_option,
    shown_host,
)

lazy from .interactive import Chat
lazy from .piped import answer_lines

__all__ = ["chat"]


@command()
@model_option
@preset_option
@session_option
async def chat(models: Sequence[str], preset: str | None, session_id: str | None) -> int:
    """Talk with the agent, turn after turn.

    You can type while it works. Ctrl-C cancels the turn, and Ctrl-D leaves. Piped input is one prompt a line.
    """
    if not (sys.stdin and sys.stdout):
        raise ConfigError("stdin or stdout is closed. Run the chat on a terminal, or pipe prompts to it.")
    preset = await preset_for(preset, session_id)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        display = Display(stream=True, calls=True)
        async with shown_host(preset, display) as host:
            return await answer_lines(await _open(host, session_id, models), models, display)
    talk = Chat(models)
    async with shown_host(preset, talk.transcript, plugins=[talk]) as host:
        return await talk.run(await _open(host, session_id, models))


async def _open(host: Host, session_id: str | None, models: Sequence[str]) -> Session:
    """A mistake in the model is reported before anyone has typed a prompt."""
    if not (models or host.preset.settings.model or session_id):
        raise ConfigError("No model is chosen. Pass one as PROVIDER:NAME (--model), or set `model` in the preset.")
    for reference in models:
        await host.model(reference)
    session = await named_session(host, session_id)
    await session.models(models)
    say(f"session {session.id}", err=True)
    return session
