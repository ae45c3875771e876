"""What a turn spends on model requests, its tools' side questions included, and the preset's limits on that."""

from typing import TYPE_CHECKING

import attrs

from .errors import ModelError
from .models import ModelRequest, Reply, Usage
from .strict_json import dumps

if TYPE_CHECKING:
    from .session import Session


class Allowance:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps = 0
        self.usage = Usage()

    async def admit(self, *, is_step: bool) -> None:
        """Raise `ModelError` unless one more request may be made. Only the turn's own steps meet `turn_limit`."""
        settings = self._session.host.preset.settings
        if is_step and self._steps >= settings.turn_limit:
            raise self._stop("turn_limit", f"{self._steps} model requests")
        if settings.token_budget and self.usage.tokens >= settings.token_budget:
            raise self._stop("token_budget", f"{self.usage.tokens} tokens")
        await self._session.host.hooks["hostbus_pre_request"].all(session=self._session)
        self._steps += is_step

    def spend(self, reply: Reply) -> Usage:
        usage = reply.usage if reply.usage.requests else attrs.evolve(reply.usage, requests=1)
        self.usage += usage
        return usage

    def _stop(self, limit: str, spent: str) -> ModelError:
        advice = f"`hostbus resume {self._session.id}` goes on, and `{limit}` in the preset sets the limit"
        return ModelError(f"Stopped with no answer after {spent}; {advice}.", limit.upper())


async def ask_aside(session: Session, request: ModelRequest) -> Reply:
    allowance, models = session.allowance or Allowance(session), await session.models()
    await allowance.admit(is_step=False)
    while True:
        try:
            reply = await models.pop(0)[1].reply(request, lambda text: None)
        except ModelError:
            if not models:
                raise
        else:
            session.log.add_side_request(dumps(attrs.asdict(allowance.spend(reply))))
            return reply
