"""A scripted model, for tests and demonstrations."""

from .model import ScriptedModel, Step, use

__all__ = ["ScriptedModel", "Step", "use"]
