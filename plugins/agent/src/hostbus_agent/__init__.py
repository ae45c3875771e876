"""The default agent loop. Another plugin can replace it."""

from hostbus import ModelChoice, Session, hookimpl
lazy from hostbus import Answer

lazy from .allowance import Allowance, ask
lazy from .calls import Calls, cancel_unstarted
lazy from .conversation import Conversation
lazy from .loop import take_turn

__all__ = ["Agent", "Calls", "Conversation", "ask", "cancel_unstarted"]


class Agent:
    """Runs turns: asks the model, runs what it asks for, and repeats until it answers."""

    def __init__(self) -> None:
        self.allowances: dict[Session, Allowance] = {}  # Of the turns that are running.

    @hookimpl(trylast=True)
    async def hostbus_turn(self, session: Session, prompt: str | None, model: ModelChoice) -> Answer:
        allowance = self.allowances[session] = Allowance(session)
        try:
            return await take_turn(session, prompt, model, allowance)
        finally:
            del self.allowances[session]
