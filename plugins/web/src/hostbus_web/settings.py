"""The console's settings, as a preset gives them."""

import re
from pathlib import Path
from typing import Annotated
lazy from ipaddress import ip_address

import attrs

from hostbus import Bounds

_ORIGIN = re.compile(r"https?://(?:[a-z0-9.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?")


def _as_browsers_send(origins: tuple[str, ...]) -> tuple[str, ...]:
    lowered = (origin.lower().removesuffix("/") for origin in origins)
    return tuple(origin.removesuffix(":443" if origin.startswith("https") else ":80") for origin in lowered)


@attrs.frozen(kw_only=True, eq=False)
class Settings:
    bind: str = "127.0.0.1"
    origins: tuple[str, ...] = attrs.field(default=(), converter=_as_browsers_send)
    certificate: Path | None = None
    private_key: Path | None = None
    upload_bytes: Annotated[int, Bounds(0, 1 << 30)] = 20 << 20

    def __attrs_post_init__(self) -> None:
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"'origins' are like https://console.example, with no path, unlike {origin!r}")
        if self.private_key and not self.certificate:
            raise ValueError("'private_key' goes with a certificate")
        try:
            is_private = ip_address(self.bind).is_loopback
        except ValueError:
            raise ValueError(f"'bind' is an IP address, unlike {self.bind!r}") from None
        if not is_private and not (self.origins and all(each.startswith("https:") for each in self.origins)):
            raise ValueError("'bind' goes beyond loopback only with origins that are all https, to protect the token")
