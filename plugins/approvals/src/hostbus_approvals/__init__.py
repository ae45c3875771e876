"""Approvals: put a policy's `Ask` to a person, now or from another process later."""

from .plugin import Approvals
from .questions import Answer, Question, read_answer
from .requests import Request, decide, waiting

__all__ = ["Answer", "Approvals", "Question", "Request", "decide", "read_answer", "waiting"]
