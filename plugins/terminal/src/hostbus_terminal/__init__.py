"""What commands share. Each name is imported on first use, so that a command loads only what it needs."""

lazy from .display import Display, undisturbed
lazy from .hosts import calling_session, migrated_store, named_session, preset_for, presets_with_work, shown_host
lazy from .options import arguments_from, json_option, limit_option, model_option, preset_option, session_option
lazy from .printing import local_time, print_fields, print_json, print_result, print_table, printable, say
lazy from .running import command, exit_code, group, signals
lazy from .stdio import claim_standard_streams, is_pipe, open_writer

__all__ = [
    "Display",
    "arguments_from",
    "calling_session",
    "claim_standard_streams",
    "command",
    "exit_code",
    "group",
    "is_pipe",
    "json_option",
    "limit_option",
    "local_time",
    "migrated_store",
    "model_option",
    "named_session",
    "open_writer",
    "preset_for",
    "preset_option",
    "presets_with_work",
    "print_fields",
    "print_json",
    "print_result",
    "print_table",
    "printable",
    "say",
    "session_option",
    "shown_host",
    "signals",
    "undisturbed",
]
