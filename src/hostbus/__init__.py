"""A small agent host on pluggy. These are its public names; each is imported on first use, to keep help quick."""

import pluggy

lazy from .errors import ConfigError, HostbusError, ModelError, Postponed, StoreError, ToolError
lazy from .models import Message, Model, ModelRequest, Prompt, Reply, ToolOffer, ToolOutput, ToolUse, Usage
hookimpl = pluggy.HookimplMarker("hostbus")
