"""What the model is told about its variables."""

from collections import defaultdict
from typing import Any

from hostbus.strict_json import well_formed

_MAX_NAMED_BYTES = 1200

UNSAVED = (
    "The kernel was restarted. Cells ran after the last snapshot, so the variables that they set or changed are lost, "
    "and the others are as they were before those cells. No cell was run again."
)
RESET = "Its state was reset: the next cell has the variables of the last snapshot, if there is one."
NO_SNAPSHOTS = "The kernel was restarted, and the variables of earlier cells are lost."
UNUSABLE = "The kernel was restarted and its snapshot did not load, so variables of earlier cells are lost."
COPIED = "Some variables were loaded one by one, so an object that two of them shared may now be two copies."


def about_loading(reply: dict[str, Any]) -> list[str]:
    """*reply* comes from the kernel, and may be anything."""
    if not isinstance(lost := reply.get("lost"), dict):
        return [UNUSABLE]
    by_reason, room, unnamed = defaultdict(list), _MAX_NAMED_BYTES, 0
    for name, reason in lost.items():
        name, reason = well_formed(name), well_formed(str(reason))
        room -= len(f"{name}, {'' if reason in by_reason else f'{reason} ()'}".encode())
        if room < 0:
            unnamed += 1
        else:
            by_reason[reason].append(name)
    parts = [f"{', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    parts += [f"{unnamed} more (%who lists what is left)"] if unnamed else []
    notes = [f"The kernel was restarted. These variables could not be kept: {'; '.join(parts)}."] if parts else []
    return [*notes, COPIED] if reply.get("copied") else notes
