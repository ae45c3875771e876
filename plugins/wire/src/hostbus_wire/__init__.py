"""What providers on the openai and anthropic SDKs share. It knows neither message format, and imports neither SDK."""

from .faults import Fault, check_client
from .model import Json, StreamingModel, filled

__all__ = ["Fault", "Json", "StreamingModel", "check_client", "filled"]
