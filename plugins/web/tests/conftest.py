import pytest

from .desk import Desk


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path) as opened:
        yield opened


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("console")) as opened:
        opened.configure({"web": {"upload_bytes": 1000}})
        yield opened.serve()


@pytest.fixture
def web(running):
    """One console for the tests of a module, which must not depend on what else its store holds."""
    running.stranger.cookies.clear()
    return running
