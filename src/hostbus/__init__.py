"""A small agent host on pluggy. These are its public names; each is imported on first use, to keep help quick."""

import logging

import pluggy

lazy from .calls import ID_RULE, MAX_RESULT_BYTES, Ask, Call, Deny, Failure, Result, is_id, iso_time, new_id
lazy from .convert import Bounds, Invalid, suggest
lazy from .documents import Document, read_yaml
lazy from .errors import ConfigError, HostbusError, ModelError, Postponed, StoreError, ToolError, describe
lazy from .events import (
    CallFinished,
    CallStarted,
    ModelFinished,
    Progress,
    TextArrived,
    TurnFinished,
    TurnStarted,
)
lazy from .excerpts import MAX_SHOWN_BYTES, excerpt, read_on
lazy from .extras import INSTALL_THE_EXTRA, require_extra
lazy from .host import Host, open_host
lazy from .jobs import Job
lazy from .loading import load_plugins
lazy from .models import (
    Answer,
    Image,
    Message,
    Model,
    ModelRequest,
    Prompt,
    Reply,
    Summary,
    ToolOffer,
    ToolOutput,
    ToolUse,
    Usage,
)
lazy from .observers import Observer
lazy from .pipeline import JsonText
lazy from .plugins import known_plugins
lazy from .presets import DEFAULT_PRESET, known_presets, load_preset
lazy from .schema import Signature
lazy from .session import ModelChoice, Session
lazy from .sessions import (
    delete_session,
    find_session,
    home_folder,
    open_store,
    require_session,
    session_summary,
    session_usage,
)
lazy from .store import Change, Store
lazy from .threads import awaited_in_thread, in_thread
lazy from .tools import Parameters, Tool, tool

hookimpl = pluggy.HookimplMarker("hostbus")
hookspec = pluggy.HookspecMarker("hostbus")
logging.getLogger("hostbus").addHandler(logging.NullHandler())

__all__ = [
    "DEFAULT_PRESET",
    "ID_RULE",
    "INSTALL_THE_EXTRA",
    "MAX_RESULT_BYTES",
    "MAX_SHOWN_BYTES",
    "Answer",
    "Ask",
    "Bounds",
    "Call",
    "CallFinished",
    "CallStarted",
    "Change",
    "ConfigError",
    "Deny",
    "Document",
    "Failure",
    "Host",
    "HostbusError",
    "Image",
    "Invalid",
    "Job",
    "JsonText",
    "Message",
    "Model",
    "ModelChoice",
    "ModelError",
    "ModelFinished",
    "ModelRequest",
    "Observer",
    "Parameters",
    "Postponed",
    "Progress",
    "Prompt",
    "Reply",
    "Result",
    "Session",
    "Signature",
    "Store",
    "StoreError",
    "Summary",
    "TextArrived",
    "Tool",
    "ToolError",
    "ToolOffer",
    "ToolOutput",
    "ToolUse",
    "TurnFinished",
    "TurnStarted",
    "Usage",
    "awaited_in_thread",
    "delete_session",
    "describe",
    "excerpt",
    "find_session",
    "home_folder",
    "hookimpl",
    "hookspec",
    "in_thread",
    "is_id",
    "iso_time",
    "known_plugins",
    "known_presets",
    "load_plugins",
    "load_preset",
    "new_id",
    "open_host",
    "open_store",
    "read_on",
    "read_yaml",
    "require_extra",
    "require_session",
    "session_summary",
    "session_usage",
    "suggest",
    "tool",
]
