"""Rules that allow a call, put it to a person or deny it. The sandbox, not a rule, is the boundary."""

from .plugin import Policy
lazy from .syntax import TooCostly, bash_tree

__all__ = ["Policy", "TooCostly", "bash_tree"]
