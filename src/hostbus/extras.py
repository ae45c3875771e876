"""Checking for the libraries of an optional extra, without importing them."""

from importlib.util import find_spec

from .errors import ConfigError

INSTALL_THE_EXTRA = "Install the extra"


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        try:
            found = find_spec(module)
        except ModuleNotFoundError:  # Its parent package is missing too.
            found = None
        if found is None:
            commands = f'uv tool install ".[{extra}]", or in a virtual environment pip install ".[{extra}]"'
            raise ConfigError(f"{module} is not installed. {INSTALL_THE_EXTRA} from a clone of hostbus: {commands}")
