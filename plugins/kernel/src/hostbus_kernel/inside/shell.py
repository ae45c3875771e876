"""IPython's shell, for a reader of plain text: all that it shows goes to stdout in order, and images to the host."""

# mypy: allow-untyped-calls, disable-error-code="assignment,misc,override"

from __future__ import annotations

import base64
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell
from IPython.core import page
from IPython.core.interactiveshell import InteractiveShell
from traitlets import Type

from .limits import MAX_IMAGE_BYTES
from .link import Link

_TRACEBACK_ENTRIES = 12


class Publisher(ZMQDisplayPublisher):
    def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:
        shell: Any = self.shell
        shell.send_image(data)
        if text := data.get("text/markdown") or data.get("text/plain"):
            print(text)


class ValueHook(ZMQShellDisplayHook):
    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        shell: Any = self.shell
        shell.send_image(format_dict)
        shell.value = format_dict.get("text/plain")


class Shell(ZMQInteractiveShell):
    displayhook_class = Type(ValueHook)
    display_pub_class = Type(Publisher)
    system = InteractiveShell.system_raw  # No terminal, as with bash.
    link: Link
    value: str | None = None
    _last_traceback = None  # ipykernel reads it.

    def send_image(self, data: dict[str, Any]) -> None:
        if image := data.get("image/png") or data.get("image/jpeg"):
            text = image if isinstance(image, str) else base64.b64encode(image).decode()
            if len(text) * 3 // 4 > MAX_IMAGE_BYTES:
                print(f"[An image of over {MAX_IMAGE_BYTES} bytes was left out. Make it smaller.]")
            elif refusal := self.link.ask({"image": text})[1].result():
                print(f"[An image was left out: {refusal}.]")

    def init_environment(self) -> None:
        """ipykernel would ask programs for colours."""

    def init_hooks(self) -> None:
        InteractiveShell.init_hooks(self)
        self.set_hook("show_in_pager", page.as_hook(page.display_page), 99)

    def ask_exit(self) -> None:
        raise SystemExit

    def _tee(self, channel: str) -> AbstractContextManager[None]:
        """IPython would keep all that is printed in memory."""
        return nullcontext()

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        half = _TRACEBACK_ENTRIES // 2
        entries = [entry for entry in stb if __file__.rpartition("/")[0] not in entry.partition("\n")[0]]
        if len(entries) > _TRACEBACK_ENTRIES:
            entries[half:-half] = [f"  [{len(entries) - 2 * half} more frames]"]
        print("\n".join(entry.rstrip("\n") for entry in entries), file=sys.stderr)
