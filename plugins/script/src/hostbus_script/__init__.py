"""A scripted model, for tests and demonstrations."""

from .model import ScriptedModel, Step, use
from .plugin import hostbus_model

__all__ = ["ScriptedModel", "Step", "hostbus_model", "use"]
