from conftest import cli

__all__ = ["cli"]
