import pytest


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """A home folder of the test's own, with a key in it."""
    folder = tmp_path_factory.mktemp("home")
    (folder / ".ssh").mkdir()
    (folder / ".ssh/key").write_text("SECRET key\n")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


class Tools:
    """`await tools.read(file_path=...)` gives the value, and `await tools.failure("read", ...)` the error."""

    def __init__(self, session):
        self.session = session

    def __getattr__(self, name):
        async def call(**arguments):
            result = await self.session.call(name, arguments)
            assert result.ok, result.error
            return result.value

        return call

    async def failure(self, name, **arguments):
        result = await self.session.call(name, arguments)
        assert not result.ok, result.value
        return result.error


@pytest.fixture
def open_tools(open_session, home):
    async def open_one(*plugins, **settings):
        return Tools(await open_session({"plugins": {"files": True, **settings}}, plugins=plugins))

    return open_one


@pytest.fixture
async def tools(open_tools):
    return await open_tools()
