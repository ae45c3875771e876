"""What commands may do under this host's sandbox, and what the model and the user are told about it."""

import re

import attrs

from hostbus import Ask
from hostbus_sandbox import Access, Mode

_FILE_BLOCKED = re.compile(r"Read-only file system|EROFS|Device or resource busy")
_NETWORK_BLOCKED = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|Could not resolve host|failure in name resolution"
    r"|Temporary failure resolving|Name or service not known|failed to lookup address",
    re.IGNORECASE,
)
_GRANTS: dict[Access, str] = {"network": "with the network", "full": "outside the sandbox, with all the user's rights"}


@attrs.frozen(kw_only=True)
class Rights:
    mode: Mode
    network: bool
    obstacle: str | None  # Why no sandbox can start.
    has_approver: bool

    @property
    def is_confined(self) -> bool:
        return self.mode != "full-access" and not self.obstacle

    @property
    def offered(self) -> list[Access]:
        """The values of `access` that would change something, and that someone could approve."""
        return [access for access in _GRANTS if self.has_approver and self.is_confined and self.needed(access)]

    def needed(self, access: Access | None) -> Access | None:
        """What a call that asks for *access* gets beyond the preset. The question and the launch both use this."""
        if self.obstacle:
            return "full"
        return None if self.mode == "full-access" or (access == "network" and self.network) else access

    def question(self, access: Access | None) -> Ask | None:
        if (needed := self.needed(access)) is None:
            return None
        why = ", because no sandbox can start here (`hostbus doctor` says why)" if self.obstacle else ""
        return Ask(f"the command would run {_GRANTS[needed]}{why}")

    def description(self) -> str:
        if self.obstacle:
            return "No sandbox can start here, so the user must approve each command."
        if not self.is_confined:
            return ""
        if self.mode == "read-only":
            files = "only /tmp is writable"
        else:
            files = "the workspace and /tmp are writable, except for git's hooks and config, and hostbus's own files"
        network = "" if self.network else " There is no network, and each command has a loopback of its own."
        return f"It runs in a sandbox: {files}. /tmp is private, and lasts from one command to the next.{network}"

    def access_description(self) -> str:
        choices = "; ".join(f'"{access}" runs it {_GRANTS[access]}' for access in self.offered)
        return f"Only for a command that the sandbox blocks. The user must approve it: {choices}."

    def hint(self, output: str, access: Access | None) -> str | None:
        """Advice for a failed command whose output looks like the sandbox's doing."""
        if not self.is_confined or access == "full":
            return None
        lacking: Access
        if _FILE_BLOCKED.search(output):
            lacking = "full"
        elif not (self.network or access) and _NETWORK_BLOCKED.search(output):
            lacking = "network"
        else:
            return None
        advice = f'call again with access="{lacking}", which asks' if lacking in self.offered else "tell"
        return f"The sandbox may have blocked this. If the task needs it, {advice} the user."
