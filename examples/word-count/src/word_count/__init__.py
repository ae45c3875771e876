"""A third-party handler, with a setting and a preset of its own."""

from pathlib import Path
from typing import Annotated

import attrs

from hostbus import Bounds, hookimpl
from hostbus_bus import Context, Handler, HandlerError, handler


@attrs.frozen(kw_only=True, eq=False)
class WordCount:
    """Counts the words in files. The fields are this plugin's settings in a preset."""

    hostbus_needs = ("bus",)

    min_length: Annotated[int, Bounds(1)] = 1

    def count(self, ctx: Context, paths: list[Path]) -> dict[str, int]:
        """Count the words in each of these text files of the workspace."""
        counts = {}
        for done, path in enumerate(paths, 1):
            real = (ctx.workspace / path).resolve()
            if not (real.is_relative_to(ctx.workspace) and real.is_file()):
                raise HandlerError("NO_SUCH_FILE", f"{path} is not a file in the workspace. Check the path.")
            with real.open(encoding="utf-8-sig", errors="replace") as lines:
                counts[str(path)] = sum(len(word) >= self.min_length for line in lines for word in line.split())
            ctx.progress(100 * done / len(paths), str(path))
        return counts

    @hookimpl
    def hostbus_register_handlers(self) -> list[Handler]:
        return [handler(name="word_count", idempotent=True, read_only=True)(self.count)]

    @hookimpl
    def hostbus_preset_bundles(self) -> list[Path]:
        return [Path(__file__).with_name("counting.yaml")]
