"""Reading a command's input."""

import sys

from hostbus import ConfigError, ToolError, in_thread, strict_json


async def read_stdin() -> bytes:
    """In a thread, so that Ctrl-C is heard, and by its descriptor, so that the thread holds no lock at exit."""

    def read() -> bytes:
        if sys.stdin is None:
            raise ConfigError("There is no standard input to read.")
        with open(sys.stdin.fileno(), "rb", closefd=False) as stdin:
            return stdin.read(strict_json.MAX_TEXT_BYTES + 1)

    if len(data := await in_thread(read)) > strict_json.MAX_TEXT_BYTES:
        raise ToolError(
            "ARGUMENTS_TOO_LARGE", f"The input has more than {strict_json.MAX_TEXT_BYTES} bytes. Send less."
        )
    return data
