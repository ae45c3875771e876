"""The check for the extra `remote`, which imports nothing of it."""

from importlib.util import find_spec

from hostbus import ConfigError


def require_temporal() -> None:
    if find_spec("temporalio") is None:
        raise ConfigError(
            'temporalio is not installed. Install the extra: pip install ".[remote]" in a clone of hostbus'
        )
