"""What the description of eval promises, and how a cell is stopped."""

import ast
import asyncio
import base64
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest

import hostbus
import hostbus_kernel
from hostbus.strict_json import byte_size, dumps
from hostbus.testing import eventually
from hostbus_kernel.interpreter import installations
from hostbus_sandbox import Backend
from hostbus_script import ScriptedModel, use
from kit import code, plugin


async def test_cells_behave_as_in_ipython(opened, run):
    async with opened() as session:
        assert await run(session, "x = 41") == {"output": "", "value": None}
        assert await run.value(session, "import asyncio\nawait asyncio.sleep(0, x + 1)") == "42"
        assert await run.value(session, "_ + 1") == "43"
        assert await run.value(session, "x;") is None
        assert (await run(session, "import sys\nsys.stdout.close()\n1"))["value"] == "1"
        printing = (
            "import os, sys\nprint('é')\nprint(2, file=sys.stderr)\nos.write(1, b'\\xff\\n')\n!echo 4\ndisplay(5)"
        )
        assert (await run(session, printing))["output"] == "é\n2\n\ufffd\n4\n5\n"
        assert "Wall time" in (await run(session, "%time y = 1"))["output"]
        assert "Return the number of items" in (await run(session, "len?"))["output"]
        assert "StdinNotImplementedError" in (await run(session, "input()"))["error"]
        assert (await run(session, "def ("))["error"].startswith("SyntaxError")
        odd = await run(session, "class Odd:\n  def __repr__(self): return '\\ud800'\nOdd()")
        assert odd["value"] == r"\ud800"

        failed = await run(session, "def down(n):\n  return up(n - 1) if n else 1 / 0\nup = lambda n: down(n)\nup(200)")
        assert failed["error"] == "ZeroDivisionError: division by zero"
        assert "1 / 0" in failed["output"]
        assert failed["output"].count("\n") < 30
        assert "\x1b" not in failed["output"]


@pytest.mark.parametrize("sandbox", [True, {"mode": "full-access"}])
async def test_a_timeout_interrupts_and_keeps_the_variables(opened, run, sandbox):
    async with opened(sandbox=sandbox) as session:
        await run(session, "import asyncio, time\nx = 41\nasync def block(): time.sleep(30)")
        for slow in ("time.sleep(30)", "await asyncio.sleep(30)", "await block()", "await asyncio.gather(block())"):
            stopped = await run(session, f"print('before')\n{slow}\nx = 0", timeout=0.2)
            assert stopped["timed_out"], slow
            assert stopped["output"].startswith("before\n")
            assert await run.value(session, "x + 1") == "42"


async def test_a_cell_that_exits_or_will_not_stop_resets_the_state_and_says_so(opened, run):
    async with opened() as session:
        await run(session, "x = 41")
        for leaving in ("exit()", "raise SystemExit(3)", "import asyncio\nawait asyncio.sleep(0)\nraise SystemExit"):
            assert "SystemExit" in (await run(session, leaving))["error"]
        assert await run.value(session, "x + 1") == "42"

        died = await run(session, "import os\nprint('last words')\nos._exit(7)")
        assert (died["output"], died["error"]) == ("last words\n", "The kernel ended with the exit code 7.")
        after = await run(session, "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nx")
        assert after["error"].startswith("NameError")
        assert "are lost" in after["note"]

        deaf = "signal.signal(signal.SIGINT, signal.SIG_IGN)\nsignal.pause()"
        killed = await run(session, deaf, timeout=0.5)
        assert killed["timed_out"]
        assert "state was reset" in killed["note"]


async def test_a_cancel_interrupts_the_cell_and_its_calls(opened, run, tmp_path):
    async with opened() as session:
        cell = "x = 1\nawait tool.bash(command='touch begun; sleep 30')\nx = 2"
        call = asyncio.create_task(session.call("eval", {"code": cell}, key="slow"))
        await eventually((tmp_path / "begun").exists)
        await session.call("job_kill", {"job_id": "slow"})

        assert code(await call) == "CANCELLED"
        assert await run.value(session, "x") == "1"
        assert await run.value(session, "(await tool.job_wait(job_id='slow/#1'))['state']") == "'cancelled'"


async def test_long_output_is_cut_and_can_be_read_on(opened, run):
    async with opened() as session:
        cell = await run(session, "print(*range(30_000), sep='\\n')\n'v' * 3000")
        assert byte_size(dumps(cell)) < hostbus.MAX_SHOWN_BYTES
        assert cell["output"].endswith(f"29999\n'{'v' * 3000}'\n")
        last, job_id, offset = re.search(r'(\d+)\n\[.*job_id="(.*)", offset=(\d+)', cell["output"]).groups()
        page = await session.call("job_output", {"job_id": job_id, "offset": int(offset)})
        assert page.value["output"].startswith(f"{int(last) + 1}\n")

        assert await run.value(session, "'v' * 3000") == repr("v" * 3000)
        assert (await run(session, "'v' * 20_000_000 + 'end'"))["output"].endswith("end'\n")

        flood = await run(session, "while True: print('x' * 100_000)", timeout=0.5)
        assert byte_size(dumps(flood)) < hostbus.MAX_SHOWN_BYTES
        assert await run.value(session, "1 + 1") == "2"


async def test_a_kernel_that_sends_nonsense_is_replaced(opened, run):
    async with opened() as session:
        cell = await run(session, "import time\ntool._link._outbox.put(b'[1]\\n')\ntime.sleep(30)")
        assert "The kernel ended" in cell["error"]
        assert (await run(session, "1 + 1"))["value"] == "2"


async def test_a_plot_reaches_the_model(opened, run):
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"
    model = ScriptedModel([[use("eval", {"code": plot})], "seen"])
    async with opened() as session:
        await session.run("Plot", model=model)
        (image,) = model.requests[1].messages[-1].images
        assert image.media_type == "image/png"
        assert base64.b64decode(image.data).startswith(b"\x89PNG")

        many = await run(session, f"for _ in range(9): display({{'image/png': {image.data!r}}}, raw=True)")
        assert [Path(path).read_bytes() for path in many["images"]] == [base64.b64decode(image.data)] * 8
        assert "at most 8" in many["output"]
        assert "not a PNG" in (await run(session, "display({'image/png': 'AAAA'}, raw=True)"))["output"]


async def test_the_kernel_is_in_the_sandbox(opened, run, hostbus_home, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    (tmp_path / "json.py").write_text("raise SystemExit")
    async with opened() as session:
        assert await run.value(session, "import os, socket\nos.getcwd()") == repr(str(tmp_path))
        assert await run.value(session, f"os.path.exists({str(hostbus_home / 'trial.yaml')!r})") == "False"
        assert await run.value(session, "'SOME_API_KEY' in os.environ") == "False"
        assert await run.value(session, "socket.if_nameindex()[0][1], os.access('/etc', os.W_OK)") == "('lo', False)"

        await run(session, "x = 1")
        await session.call("bash", {"command": "git init -q"})
        assert "Read-only" in (await run(session, "open('.git/hooks/pre-commit', 'w')"))["error"]
        guarded = await run(session, "open('.git/commondir', 'w').close()\nx")
        assert guarded["value"] == "1"
        assert "put back" in guarded["note"]
        assert not (tmp_path / ".git/commondir").exists()


async def test_the_warden_outside_the_sandbox_looks_for_no_library_in_the_workspace(opened, run, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"), prepend=os.pathsep)
    environments = []
    async with opened() as session:
        await run(session, "1")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command = (process / "cmdline").read_bytes()
                if b"warden.py" in command and bytes(tmp_path) in command:
                    environments.append((process / "environ").read_bytes())

    assert [bytes(tmp_path / "lib") in each for each in environments] == [False]


async def test_without_a_sandbox_each_cell_needs_approval(opened, run):
    class Broken(Backend):
        async def diagnose(self):
            return "it is broken."

    asked = []

    def approve(call, reason):
        asked.append(reason)
        return call.arguments["code"] == "1" or hostbus.Deny("no")

    async with opened(plugin(sandbox_backend=lambda: Broken(), approve=approve)) as session:
        assert await run.value(session, "1") == "1"
        assert not (await session.call("eval", {"code": "2"})).ok
    assert ["outside the sandbox" in reason for reason in asked] == [True, True]


async def test_the_users_interpreter_is_visible_wherever_it_is(opened, run, tmp_path_factory):
    venv = tmp_path_factory.mktemp("elsewhere")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    async with opened(python=f"{venv}/bin/python") as session:
        lacking = await session.call("eval", {"code": "1"})
        assert code(lacking) == "NOT_STARTED"
        assert "No module named" in lacking.error.message

        (next(venv.glob("lib/*/site-packages")) / "more.pth").write_text(sysconfig.get_path("purelib"))
        assert await run.value(session, "import sys\nsys.prefix") == repr(str(venv))
    async with opened(python="./missing") as session:
        assert "`python` setting" in (await session.call("eval", {"code": "1"})).error.message


@pytest.mark.parametrize("form", ["home = {}\n", "\ufeffhome = {}\r\n", "\n\nHOME={}"])
def test_an_environment_shows_its_installation_and_no_other_folder(tmp_path, form):
    settings = tmp_path / "pyvenv.cfg"
    settings.write_text(form.format(f"{sys.base_prefix}/bin"))
    assert installations(tmp_path / "bin/python") == {tmp_path, Path(sys.base_prefix)}
    settings.write_text(form.format(f"{tmp_path}/private/bin"))
    assert installations(tmp_path / "bin/python") == {tmp_path}


def test_the_code_in_the_kernel_suits_older_pythons():
    sources = list(Path(hostbus_kernel.__file__).with_name("inside").glob("*.py"))
    assert len([ast.parse(source.read_text(), feature_version=(3, 10)) for source in sources]) > 5


def test_the_libraries_are_not_imported_until_a_cell_runs(tmp_path, hostbus_home):
    command = [sys.executable, "-X", "importtime", "-m", "hostbus", "tools", "--preset", "code"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ, capture_output=True, text=True, check=True)
    assert "eval" in done.stdout
    assert not re.search(r"\b(zmq|jupyter_client|IPython)\b", done.stderr)


async def test_a_missing_library_stops_the_preset_with_the_remedy(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    with pytest.raises(hostbus.ConfigError, match=r'ipykernel is not installed.* uv tool install "\.\[kernel\]"'):
        async with opened():
            pass
