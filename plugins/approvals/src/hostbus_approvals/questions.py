"""What a person is asked, and what they can answer."""

import json
import logging
import re
from typing import Literal

import attrs

from hostbus import Call, Deny

type Answer = Literal[True] | Deny

logger = logging.getLogger("hostbus")


@attrs.frozen
class Question:
    """`preview` is the command, the diff or else the arguments. A model wrote it, so escape it for display."""

    call: Call
    reason: str
    preview: str

    @property
    def text(self) -> str:
        """The reason comes last, so that a long preview cannot push it off the screen."""
        return f"{quoted(self.preview)}\n{self.call.tool} needs approval: {self.reason}"

    @property
    def prompt(self) -> str:
        """The line whose reply `read_answer` reads."""
        return f"Allow this {self.call.tool} call? [y / n / n REASON] "


async def question_about(call: Call, reason: str) -> Question:
    try:
        preview = await call.session.host.hooks["hostbus_preview"].first(call=call)
    except Exception:
        logger.exception("The preview of %s raised", call.tool)
        preview = None
    if not (preview and isinstance(preview, str)):
        preview = json.dumps(call.arguments, ensure_ascii=False, indent=2)
    return Question(call, reason, preview)


def quoted(preview: str) -> str:
    """Marks every line, so that a preview cannot pass for our own words."""
    return "\n".join(f"  | {line}" for line in preview.removesuffix("\n").split("\n"))


def refusal(reason: str = "") -> Deny:
    return Deny(f"The user said no: {reason}" if reason else "The user said no. Do not try it another way; ask them.")


def read_answer(typed: str) -> Answer | None:
    """Only `y` or `yes` allows. An empty line or `n` refuses, with any reason after it. Anything else is no answer."""
    typed = typed.strip()
    if typed.lower() in ("y", "yes"):
        return True
    no = re.fullmatch(r"(?:no?(?:[\s,:.]+(.*))?)?", typed, re.IGNORECASE | re.DOTALL)
    return refusal(no[1] or "") if no else None
