"""Variables across restarts, crashes and processes."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostbus.testing import eventually
from hostbus_kernel.inside.snapshots import Variables
from hostbus_script import ScriptedModel, use

DEFINITIONS = """
import collections, dataclasses, enum, functools, threading, xml.dom.minidom
rate = 2
def scaled(n): return n * rate
def guarded(): return lock
def bump():
    global rate
    rate += 1
def counter():
    count = 0
    def up():
        nonlocal count
        count += 1
        return count
    return up, lambda: count
up, peek = counter()
up()
class Colour(enum.Enum):
    RED = 1
@dataclasses.dataclass(slots=True)
class Point:
    colour: Colour
    def size(self): return rate
point = Point(Colour.RED)
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
class Box[T](collections.namedtuple("Pair", "a b")):
    def __len__(self): return super().__len__() + rate
box = Box(1, 2)
shared = []
holder = {"list": shared}
lock, numbers, file = threading.Lock(), (n for n in [1]), open("/dev/null")
glob = tool.glob
"""


def is_saved(session):
    return json.loads((session.folder / "kernel/state").read_text())["is_saved"]


async def test_definitions_behave_as_if_there_had_been_no_restart(opened, run):
    async with opened() as session:
        await run.value(session, DEFINITIONS)
    async with opened() as session:
        first = await run(session, "rate = 10\nbump()\nscaled(2), point.size(), rate")
        assert first["value"] == "(22, 11, 11)"
        assert first["note"].endswith(
            "kept: lock (a lock that cannot be saved); numbers (a generator that cannot be saved); file (a file)."
        )
        assert await run.value(session, "up(), peek()") == "(2, 2)"
        assert await run.value(session, "hasattr(point, '__dict__')") == "False"
        assert await run.value(session, "fib(80), len(box)") == "(23416728348467685, 13)"
        assert await run.value(session, "point == Point(Colour.RED), holder['list'] is shared") == "(True, True)"
        assert await run.value(session, "lock = 5\nguarded(), xml.dom.minidom.__name__") == "(5, 'xml.dom.minidom')"
        assert await run.value(session, "bool(await glob(pattern='*'))") == "True"


KINDS = [
    (
        "class Row(typing.NamedTuple):\n  a: int\n  b: str = 'x'\nrow = Row(1)",
        "row, type(row) is Row, Row(2)._asdict()",
    ),
    ("class Form(typing.TypedDict):\n  a: int\nclass Plain:\n  a: int", "Form.__annotations__, Plain.__annotations__"),
    ("def early(a: Undefined): return a", "early(1)"),
    ("@functools.singledispatch\ndef kind(a): return 0\nkind.register(int, lambda a: 1)", "kind(1), kind('')"),
    ("class Planet(enum.Enum):\n  A = 1, 2\n  def __init__(self, mass, _): self.mass = mass", "Planet.A.mass"),
    ("class Fault(Exception):\n  def __init__(self, a, b): super().__init__(a + b)\nfault = Fault(1, 2)", "fault"),
    (
        "class Base:\n  keys = []\n  def __init_subclass__(cls, key): Base.keys += [key]\nclass Sub(Base, key=1): pass",
        "type('Next', (Sub,), {}, key=2) and Base.keys.pop(), Base.keys",
    ),
    ("class Meta(type):\n  n = 0\n  def __init__(*_): Meta.n += 1\nclass Counted(metaclass=Meta): pass", "Meta.n"),
    ("class Outer:\n  class Inner: pass", "Outer.Inner"),
    ("type Many[T] = list[T]\ndef first[T](a: Many[T]): return a[0]", "first([1]), Many, len(first.__type_params__)"),
    ("type Tree = list[Tree] | int\nclass Wood:\n  tree: Tree", "Wood.__annotations__, Tree.__value__"),
    ("Id, NONE = typing.NewType('Id', int), sentinel('NONE')\nheld = [NONE]", "Id, held[0] is NONE"),
]


async def test_each_kind_of_definition_is_the_same_after_two_restarts(opened, run):
    definitions, probes = zip(*KINDS, strict=True)
    lazily = "lazy import wsgiref.util\nlazy from statistics import mean"
    seen = []
    for code in (("import enum, functools, typing", *definitions), (lazily,), ("wsgiref.util.FileWrapper, mean([1])",)):
        async with opened() as session:
            await run.value(session, "\n".join(code))
            seen.append([await run.value(session, probe) for probe in probes])
    assert seen[0] == seen[1] == seen[2]


async def test_a_variable_that_does_not_load_spoils_no_other(opened, run, tmp_path):
    (tmp_path / "gone.py").write_text("class Thing: pass")
    async with opened() as session:
        await run.value(
            session, "from gone import Thing\nthings = [Thing(), 'x' * 3**14]\nbig, x = 'y' * 2_000_000, 41"
        )
    (tmp_path / "gone.py").unlink()
    async with opened() as session:
        cell = await run(session, "x + 1, len(big)")
    assert cell["value"] == "(42, 2000000)"
    assert "things, Thing (needs the module gone)" in cell["note"]


async def test_a_snapshot_that_kills_the_kernel_is_reported(opened, run):
    async with opened() as session:
        await run.value(session, "import os\nclass Bad:\n  def __reduce__(self): return os._exit, (1,)\nbad = Bad()")
    async with opened() as session:
        cell = await run(session, "1 + 1")
    assert cell["value"] == "2"
    assert "did not load" in cell["note"]


async def test_a_1_gb_namespace_does_not_fill_the_store(opened, run):
    async with opened(snapshot_bytes=4 << 20) as session:
        await run.value(session, "huge, first, second, x = bytes(1 << 30), bytes(3_000_000), bytes(2_000_000), 41")
    assert sum(path.stat().st_size for path in session.folder.glob("kernel/*")) < 4 << 20
    async with opened(snapshot_bytes=4 << 20) as session:
        cell = await run(session, "x + 1, len(second)")
    assert cell["value"] == "(42, 2000000)"
    assert "huge, first (too large)" in cell["note"]


async def test_a_turn_ends_in_a_snapshot_and_later_losses_are_told(opened, run):
    async with opened() as session:
        await session.run("Go", model=ScriptedModel([[use("eval", {"code": "x = 41"})], "done"]))
        await eventually(lambda: is_saved(session))
        await run.value(session, "x = y = 0")
        await run(session, "import os\nos._exit(1)")
    async with opened() as session:
        cell = await run(session, "x + 1, 'y' in dir()")
    assert cell["value"] == "(42, False)"
    assert "Cells ran after the last snapshot" in cell["note"]


async def test_with_no_snapshots_a_restart_is_told(opened, run):
    async with opened(snapshot_bytes=0) as session:
        await run.value(session, "x = 41")
    async with opened(snapshot_bytes=0) as session:
        cell = await run(session, "'x' in dir()")
    assert cell["value"] == "False"
    assert "are lost" in cell["note"]


async def test_two_hosts_on_one_session_hand_the_variables_over(opened, run):
    async with opened() as one, opened() as other:
        await run.value(one, "seen = []")
        await asyncio.gather(run.value(other, "seen.append(1)"), run.value(one, "seen.append(2)"))
        assert await run.value(one, "sorted(seen)") == "[1, 2]"


def test_the_command_line_sees_earlier_variables_also_from_two_calls_at_once(run_hostbus, tmp_path, opened):
    arguments = ["call", "eval", "--preset", "code", "--session", "s", "--json"]
    command = [sys.executable, "-m", "hostbus", *arguments]
    both = [subprocess.Popen([*command, f"code={cell}"], cwd=tmp_path) for cell in ("x = 40", "y = 2")]
    assert [process.wait() for process in both] == [0, 0]

    assert json.loads(run_hostbus(*arguments, "code=x + y").stdout)["value"] == {"output": "", "value": "42"}


@pytest.mark.parametrize("sandbox", [True, {"mode": "full-access"}])
async def test_a_killed_host_takes_its_kernel_and_the_cell_is_not_run_again(opened, run, tmp_path, sandbox):
    def in_workspace(process):
        try:
            return (process / "cwd").readlink() == tmp_path
        except OSError:
            return False

    async with opened(sandbox=sandbox) as session:
        preset = session.host.home / "trial.yaml"
    cell = "import time\nprint('ran', file=open('marks', 'a'), flush=True)\ntime.sleep(60)"
    command = ["call", "eval", "--preset", preset, "--session", "s", "--key", "k", f"code={cell}"]
    with subprocess.Popen([sys.executable, "-m", "hostbus", *command], cwd=tmp_path) as host:
        await eventually(lambda: (tmp_path / "marks").exists() and (tmp_path / "marks").read_text())
        host.kill()
    await eventually(lambda: not any(map(in_workspace, Path("/proc").glob("[0-9]*"))))

    async with opened(sandbox=sandbox) as session:
        assert (await session.call("eval", {"code": cell}, key="k")).error.code == "INTERRUPTED"
        assert "are lost" in (await run(session, "1"))["note"]
    assert (tmp_path / "marks").read_text() == "ran\n"


async def test_a_guarded_path_is_put_back_after_the_host_is_killed(opened, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    cell = "import time\nopen('.git/commondir', 'w').close()\ntime.sleep(60)"
    command = [sys.executable, "-m", "hostbus", "call", "eval", "--preset", "code", f"code={cell}"]
    with subprocess.Popen(command, cwd=tmp_path) as host:
        await eventually((tmp_path / ".git/commondir").exists)
        host.kill()
    await eventually(lambda: list(tmp_path.glob(".git/commondir.blocked-*")))
    assert not (tmp_path / ".git/commondir").exists()


@given(
    st.dictionaries(
        st.from_regex(r"[a-zé]{1,40}", fullmatch=True),
        st.integers(0, 3000).map(bytes) | st.lists(st.integers()) | st.just(sys._getframe()),
        max_size=8,
    ),
    st.integers(2000, 10_000),
)
def test_each_variable_comes_back_or_is_named_within_the_limit(variables, limit):
    with tempfile.TemporaryFile() as scratch:
        Variables(variables, {}, scratch.fileno()).save(limit)
        assert scratch.seek(0, 2) <= limit
        lost = Variables(loaded := {}, {}, scratch.fileno()).load()["lost"]
    assert loaded == {name: value for name, value in variables.items() if name not in lost}
    assert lost.keys() <= variables.keys()
