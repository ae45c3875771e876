"""What a model knows in a long run: the project's AGENTS.md, and a summary once the history outgrows its context."""

from typing import Annotated

import attrs

from hostbus import Bounds, Model, ModelRequest, Session, Summary, hookimpl

lazy from .compaction import compact
lazy from .instructions import read_instructions

__all__ = ["Context"]


@attrs.frozen(kw_only=True, eq=False)
class Context:
    """Puts AGENTS.md in the prompt, and summarises the history before the model's context fills."""

    context_tokens: Annotated[int, Bounds(1000)] = 128_000
    agents_md: bool = True

    @hookimpl
    def hostbus_prompt(self, session: Session) -> str:
        found = read_instructions(session) if self.agents_md else []
        return "\n\n".join([f"The workspace is {session.workspace}.", *found])

    @hookimpl
    async def hostbus_compact(
        self, session: Session, request: ModelRequest, model: Model, overflowed: bool
    ) -> Summary | None:
        return await compact(session, request, model, self.context_tokens, overflowed)
