import ast
import asyncio
import types
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import pluggy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hostbus
from hostbus.hooks import Hooks
from hostbus_bus import handler
from kit import plugin

if TYPE_CHECKING:
    from decimal import Decimal

IMPLEMENTATIONS = st.lists(
    st.tuples(
        st.sampled_from([{}, {"tryfirst": True}, {"trylast": True}]),
        st.sampled_from([None, False, 0, "a", "b"]),
        st.booleans(),
    ),
    max_size=7,
)


def manager_of(implementations, firstresult, called, may_be_async):
    class Specs:
        @hostbus.hookspec(firstresult=firstresult)
        def ask(self, x, y): ...

    def implementation(index, answer, is_async):
        def plain(y):
            called.append((index, y))
            return answer

        async def awaited(x, y):
            await asyncio.sleep(0)
            return plain(y)

        return awaited if is_async and may_be_async else plain

    manager = pluggy.PluginManager("hostbus")
    manager.add_hookspecs(Specs)
    for index, (options, answer, is_async) in enumerate(implementations):
        module = types.ModuleType(f"p{index}")
        module.ask = hostbus.hookimpl(**options)(implementation(index, answer, is_async))
        manager.register(module)
    return manager


@given(IMPLEMENTATIONS, st.booleans())
def test_a_chain_calls_and_answers_as_pluggy_does(implementations, firstresult):
    by_pluggy, by_chain = [], []
    expected = manager_of(implementations, firstresult, by_pluggy, False).hook.ask(x=1, y=2)
    chain = Hooks(manager_of(implementations, firstresult, by_chain, True))["ask"]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        answer = runner.run((chain.first if firstresult else chain.all)(x=1, y=2))

    assert (repr(answer), by_chain) == (repr(expected), by_pluggy)


def late(amount: Decimal): ...


def opaque(thing: complex): ...


class Undecorated:
    def hostbus_pre_execute(self, call): ...


class MisspeltAndUndecorated:
    def hostbus_pre_exec(self, call): ...


class Wrapper:
    @hostbus.hookimpl(wrapper=True)
    def hostbus_pre_execute(self):
        yield


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (plugin(pre_exceute=lambda: None), "plugin trial: hostbus_pre_exceute is not a hook.*'hostbus_pre_execute'"),
        (plugin(pre_execute=lambda cal: None), "(?s)plugin trial: .*hostbus_pre_execute.*cal"),
        (Undecorated(), "plugin Undecorated: hostbus_pre_execute lacks the decorator"),
        (MisspeltAndUndecorated(), "hostbus_pre_exec lacks the decorator"),
        (types.ModuleType("outer"), "plugin outer: has no hooks.*module:Class"),
        (Wrapper(), "plugin Wrapper: hostbus_pre_execute is a wrapper"),
        (plugin(hostbus.tool(late)), "plugin trial: .* tool 'late' .*Decimal"),
        (plugin(hostbus.tool(opaque)), "plugin trial: .* tool 'opaque' .*complex.* has no JSON form"),
        (plugin(opaque), "plugin trial: 'opaque' is not a tool"),
        (plugin(hostbus.tool(name="job_wait")(lambda: 1)), "plugin trial: there is already a tool named 'job_wait'"),
        (plugin(register_tools=lambda: 1 / 0), "plugin trial: ZeroDivisionError"),
        (plugin(register_handlers=lambda: None), "plugin trial: .*the plugin that declares it is off"),
    ],
)
async def test_a_faulty_plugin_stops_its_preset_and_is_named(open_session, faulty, message):
    with pytest.raises(hostbus.ConfigError, match=message):
        await open_session({}, plugins=[faulty])


@pytest.mark.parametrize(
    "recover",
    [lambda too, copies=1: 0, lambda to, copies: 0, lambda to, copies=2: 0],
    ids=["name", "required", "default"],
)
async def test_a_recover_with_other_parameters_is_refused_before_any_crash(open_session, recover):
    post = handler(name="post")(lambda to, copies=1: 0)
    post.recover(recover)

    with pytest.raises(hostbus.ConfigError, match="the recover of 'post' must take the same parameters"):
        await open_session({"plugins": {"bus": True}}, plugins=[plugin(post)])


async def test_plugins_stop_in_reverse_and_past_a_failure(hostbus_home, caplog):
    log = []

    @attrs.frozen(eq=False)
    class Owner:
        name: str

        @hostbus.hookimpl
        async def hostbus_lifespan(self):
            log.append(f"+{self.name}")
            yield
            log.append(f"-{self.name}")
            if self.name == "b":
                raise OSError

    with pytest.raises(KeyError):
        async with hostbus.open_host("xiaohe", plugins=[*map(Owner, "abc"), plugin(shutdown=lambda: 1 / 0)]):
            raise KeyError
    assert "The plugin trial failed to stop" in caplog.text
    assert log == ["+a", "+b", "+c", "-c", "-b", "-a"]


def test_a_plugin_that_cannot_be_imported_stops_only_its_own_preset(cli):
    (cli.workspace / "uses.yaml").write_text("plugins:\n  broken: true\n")

    refused = cli.run("call", "job_kill", "job_id=x", "--preset", "uses.yaml")

    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert refused.stderr.startswith(f"{cli.workspace / 'uses.yaml'}:2: plugins.broken: cannot be imported: Runtime")
    assert "the disk library is missing" in {each["name"]: each["error"] for each in cli.json("plugins")}["broken"]
    assert "broken-command  A command that cannot be imported." in cli.run("--help").stdout
    assert cli.run("broken-command").returncode == 2
    assert cli.run("presets").returncode == cli.run("call", "mark", "x=1").returncode == 0
    doctor = cli.run("doctor", "--preset", "trial")
    assert (doctor.returncode, "PROBLEM  plugin broken" in doctor.stdout) == (1, True)
    states = {each["subject"]: each["state"] for each in cli.json("doctor", "--preset", "trial")}
    assert (states["plugin broken"], states["plugin bus"]) == ("problem", "ok")


def test_no_package_has_a_name_that_importing_its_submodule_would_replace():
    root = Path(__file__).parents[1]
    for path in [*root.glob("src/**/__init__.py"), *root.glob("plugins/*/src/**/__init__.py")]:
        imports = [
            node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ImportFrom) and node.module
        ]
        names = {alias.asname or alias.name for node in imports for alias in node.names}
        assert names & {module.stem for module in path.parent.glob("*.py")} == set(), path
