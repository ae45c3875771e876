from contextlib import ExitStack

import pytest

from hostbus.testing import require_program

from .cast import Stage


@pytest.fixture
def stage(tmp_path, hostbus_home):
    require_program("bwrap")
    with ExitStack() as stack:
        running = Stage(stack, tmp_path, hostbus_home)
        yield running
        running.go()  # Commands outlive their host.
        for process in running.started:
            with process:
                process.kill()
        assert not running.server.rejections
