"""What a turn spends on model requests, its tools' side questions included, and the preset's limits on that."""

import attrs

from hostbus import ModelError, ModelRequest, Reply, Session, Usage
from hostbus.strict_json import dumps


class Allowance:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps = 0
        self._tokens = 0  # With those of the turns that work for this one.
        above = session.caller and _running(session.caller.session)
        self._payers: list[Allowance] = [self, *(above._payers if above else ())]
        self.usage = Usage()

    async def admit(self, *, is_step: bool) -> None:
        """Raise `ModelError` unless one more request may be made. Only the turn's own steps meet `turn_limit`."""
        settings = self._session.host.preset.settings
        if is_step and self._steps >= settings.turn_limit:
            raise self._stop("turn_limit", f"{self._steps} model requests")
        if settings.token_budget and (top := self._payers[-1])._tokens >= settings.token_budget:
            raise top._stop("token_budget", f"{top._tokens} tokens")
        await self._session.host.hooks["hostbus_pre_request"].all(session=self._session)
        self._steps += is_step

    def spend(self, usage: Usage) -> None:
        self.usage += usage
        for payer in self._payers:
            payer._tokens += usage.tokens

    def _stop(self, limit: str, spent: str) -> ModelError:
        advice = f"`hostbus resume {self._session.id}` goes on, and `{limit}` in the preset sets the limit"
        return ModelError(f"Stopped with no answer after {spent}; {advice}.", limit.upper())


def _running(session: Session) -> Allowance | None:
    """That of the turn which *session* is taking. The session may be on another host."""
    agent = session.host.hooks.plugins.get("agent")
    return agent.allowances.get(session) if agent else None


def usage_of(reply: Reply) -> Usage:
    return reply.usage if reply.usage.requests else attrs.evolve(reply.usage, requests=1)


async def ask(session: Session, request: ModelRequest) -> Reply:
    """Put a side question to the session's model. It is not in the conversation, but its tokens count."""
    allowance, models = _running(session) or Allowance(session), await session.models()
    await allowance.admit(is_step=False)
    while True:
        try:
            reply = await models.pop(0)[1].reply(request, lambda text: None)
        except ModelError:
            if not models:
                raise
        else:
            allowance.spend(usage := usage_of(reply))
            session.log.add_side_request(dumps(attrs.asdict(usage)))
            return reply
