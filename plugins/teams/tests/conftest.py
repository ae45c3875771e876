from ...subagents.tests.conftest import stage

__all__ = ["stage"]
