"""Workflows: a graph of calls in YAML, run so that a crash repeats no finished step."""

from .plugin import Workflows
lazy from .definition import check_arguments, inherits_model, load, read_source
lazy from .verdicts import state_of

__all__ = [
    "Workflows",
    "check_arguments",
    "inherits_model",
    "load",
    "read_source",
    "state_of",
]
