"""One turn, whose failure does not end the chat."""

import asyncio
from collections.abc import Sequence

from hostbus import Answer, ConfigError, HostbusError, Session, StoreError


async def take_turn(session: Session, prompt: str, models: Sequence[str]) -> Answer | HostbusError:
    """Only what no later prompt could get past is raised. The turn's events have been heard when this returns."""
    try:
        answer = await session.run(prompt, model=models)
    except ConfigError, StoreError:
        raise
    except HostbusError as error:
        return error
    finally:
        await asyncio.gather(*(observer.caught_up() for observer in session.host.observers))
    if answer.cut_short:
        return HostbusError("REPLY_CUT_SHORT", "The model reached its limit on output. You can ask it to go on.")
    return answer
