"""The exceptions that hostbus raises, and those that plugins raise to it."""


class HostbusError(Exception):
    """A failure with a stable `code`, and a `message` that says what to do about it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class ConfigError(HostbusError):
    """A preset, plugin, model or command line is wrong. Nothing has run."""

    def __init__(self, message: str) -> None:
        super().__init__("CONFIGURATION", message)


class StoreError(HostbusError):
    """The store cannot be opened or written."""

    def __init__(self, message: str, code: str = "STORE_UNAVAILABLE") -> None:
        super().__init__(code, message)


class ModelError(HostbusError):
    """A model gave no usable reply, after the retries that its provider advises."""

    def __init__(self, message: str, code: str = "MODEL_FAILED") -> None:
        super().__init__(code, message)


class ToolError(HostbusError):
    """Raise it in a tool to fail the call with a code and a message that the caller can read."""


class Postponed(ToolError):
    """The call cannot be answered now. A turn stops with the call still open, and `resume` takes it up."""


def session_deleted() -> StoreError:
    return StoreError("This session has been deleted. Open it again, or another one.", "SESSION_DELETED")


def describe(error: BaseException) -> str:
    """Name an exception on one line."""
    text = " ".join(str(error).split())
    if isinstance(error, HostbusError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
