import os
from pathlib import Path

import pytest

from hostbus.testing import require_program


@pytest.fixture(params=["workspace-write", "full-access"])
def preset(request):
    """What ends a command's processes differs with and without a sandbox, so tests that take this get both."""
    require_program("bwrap")
    return {"plugins": {"bus": True, "sandbox": {"mode": request.param}, "shell": True}}


@pytest.fixture
async def session(open_session):
    require_program("bwrap")
    return await open_session({"plugins": {"bus": True, "sandbox": True, "shell": True}})


@pytest.fixture
def processes(tmp_path):
    """A function that lists the other processes whose current folder is the workspace."""

    def is_in_workspace(process):
        try:
            return (process / "cwd").readlink() == tmp_path
        except OSError:
            return False

    return lambda: {int(each.name) for each in Path("/proc").glob("[0-9]*") if is_in_workspace(each)} - {os.getpid()}
