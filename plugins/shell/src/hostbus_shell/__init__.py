"""The `bash` tool: sandboxed commands that outlive the host. Its bounded logs serve other handlers too."""

from .output import LARGE_LOG_BYTES, PAGE_BYTES, Log, drop_older_logs, way_on
from .plugin import Shell
lazy from .supervisor import Recorder

__all__ = ["LARGE_LOG_BYTES", "PAGE_BYTES", "Log", "Recorder", "Shell", "drop_older_logs", "way_on"]
