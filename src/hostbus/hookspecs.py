"""The host's hooks. An implementation takes any of the arguments, and may be `def` or `async def`."""

# mypy: disable-error-code="empty-body"

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal

from . import hookspec
lazy from .calls import Ask, Call, Deny, Result
lazy from .host import Host
lazy from .jobs import Job
lazy from .models import Answer, Image, Model, ModelRequest, Summary
lazy from .session import ModelChoice, Session
lazy from .tools import Tool


@hookspec
def hostbus_lifespan(host: Host) -> AsyncIterator[None]:
    """Set up, `yield` once, and clean up. This one must be an `async def` generator.

    Plugins start in the preset's order, after those that they need and before tools are registered. They stop in
    reverse, while the store is still open. If `host.connects` is false, start and reach no server.
    """


@hookspec
def hostbus_shutdown(host: Host) -> None:
    """Stop your work. It fires once new calls are refused, and before any plugin's lifespan ends."""


@hookspec
def hostbus_register_tools(host: Host) -> Iterable[Tool]:
    """Return tools, once, when the preset loads. Two tools with one name stop it from loading."""


@hookspec
def hostbus_preset_bundles() -> Iterable[Path]:
    """Return the preset files, or folders of them, that this package ships. This one must be a plain `def`.

    It is asked of installed plugins, on or off, when a preset's name is not found elsewhere.
    """


@hookspec
def hostbus_pre_execute(call: Call) -> Deny | Ask | None:
    """Decide whether *call* may run. Its arguments are validated and frozen.

    Return `Deny` to refuse it, `Ask` to put it to a person, or `None` to abstain. Any denial wins. Raising, answering
    anything else or outlasting `policy_timeout` also refuses it. A plain `def` runs in a thread. Change nothing: you
    may be asked about a call that is never made.
    """


@hookspec(firstresult=True)
def hostbus_approve(call: Call, reason: str) -> Literal[True] | Deny | None:
    """Get a person's answer to an `Ask`, with no time limit.

    Raise `Postponed` if it will come later. If no plugin answers, the call is refused.
    """


@hookspec
def hostbus_withdraw(session: Session, call: Call | None) -> None:
    """Drop what waits for a person on behalf of *call*, or with `None` of *session*: requests, unused answers and work.

    Whoever cancels work that may have waited for approval fires it. Be quick, since a person has pressed Ctrl-C.
    """


@hookspec(firstresult=True)
def hostbus_preview(call: Call) -> str | None:
    """Show a person what a call of your tool would do, such as its command or its diff. Change nothing."""


@hookspec
def hostbus_post_execute(call: Call, result: Result) -> Result | Deny | None:
    """See the result of work that ran, before it is stored or shown.

    Return another `Result` to replace it, `Deny` to withhold it, or `None` to keep it. A failure cannot become a
    success. Each implementation sees what the one before left. Faults withhold the result, as in `pre_execute`.
    Output that a job gives outside its result passes here as it is read, as the value `{"output": text}`.
    """


@hookspec(firstresult=True)
def hostbus_job_start(job: Job) -> Literal[True] | None:
    """Take *job* on, and return `True`. Raise to refuse it, and its work does not start."""


@hookspec(firstresult=True)
def hostbus_job_wait(job: Job, timeout: float) -> bool | None:
    """Return `True` once *job* has ended, or `False` after *timeout* seconds, and you will be asked again."""


@hookspec(firstresult=True)
def hostbus_job_remove(job: Job) -> Literal[True] | None:
    """Forget *job*, which has ended, and return `True`. A job that is already gone is no error."""


@hookspec(firstresult=True)
def hostbus_job_find(session: Session, job_id: str) -> Job | None:
    """Return the job of *session* with this id, for the job tools. Finding it must start nothing."""


@hookspec(firstresult=True)
def hostbus_answer_call(call: Call) -> Result | None:
    """Answer a call of yours that a crash left open, waiting for its work if need be.

    A call that no plugin answers ends with `INTERRUPTED`, and is not run again.
    """


@hookspec
def hostbus_resume(session: Session) -> None:
    """Take up stored work that no call waits for. It fires on `resume`, once the open calls are answered."""


@hookspec(firstresult=True)
def hostbus_turn(session: Session, prompt: str | None, model: ModelChoice) -> Answer | None:
    """Be the agent loop: finish what *session* left open, then answer *prompt* or, without one, the last prompt.

    The host has made you the session's one driver, and it saves what you log before the caller has your answer.
    Return `None` to leave the turn to the next plugin. The hooks from `hostbus_prompt` to `hostbus_compact` are yours
    to call. `hostbus_agent` has the parts, and its README an example.
    """


@hookspec(firstresult=True)
def hostbus_model(provider: str, name: str) -> AbstractAsyncContextManager[Model] | None:
    """Return the model `provider:name`, or `None` if the provider is not yours.

    It is entered on first use and left when the host closes. Raise `ConfigError` for a missing key. The plugin whose
    name is *provider* is asked even if the preset does not list it, unless the preset switches it off.
    """


@hookspec
def hostbus_prompt(session: Session) -> str | None:
    """Return text for the system prompt. It is asked at each new prompt; keep it stable, for providers' caches."""


@hookspec(firstresult=True)
def hostbus_offer(session: Session, tool: Tool) -> bool | None:
    """Return `False` to leave *tool* out of the model's list for this turn. That forbids nothing: a policy does."""


@hookspec
def hostbus_pre_request(session: Session) -> None:
    """Raise `ModelError` to stop the turn before its next model request, as a budget does. `resume` asks again."""


@hookspec(firstresult=True)
def hostbus_images(session: Session, tool: str, value: object) -> Iterable[Image] | None:
    """Return the images that a result of your tool names, for the model. Post-execute has already seen *value*."""


@hookspec(firstresult=True)
def hostbus_compact(session: Session, request: ModelRequest, model: Model, overflowed: bool) -> Summary | None:
    """Shorten the history before *request* is sent, or return `None`. The log keeps all of it.

    It is asked again, with *overflowed*, if the model finds the request too long. The host never parts a call from
    its result: it keeps more messages if it must.
    """


@hookspec
def hostbus_doctor(host: Host) -> Iterable[str]:
    """Return what is wrong with your set-up, each with its remedy, for `hostbus doctor`."""


@hookspec
def hostbus_observe(event: object) -> None:
    """Hear of an event after the fact. Being slow or raising harms no call. A plain `def` runs in a thread."""
