"""What providers on the openai and anthropic SDKs share. It knows neither message format, and imports neither SDK."""

from .faults import Fault, check_client
from .images import ImageFallback
from .model import Json, StreamingModel, filled
from .reasoning import ReasoningFallback

__all__ = ["Fault", "ImageFallback", "Json", "ReasoningFallback", "StreamingModel", "check_client", "filled"]
