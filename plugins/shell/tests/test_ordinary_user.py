"""bubblewrap and file permissions treat root differently, so root runs both plugins' tests again as `nobody`."""

import os
import pwd
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

PLUGINS = Path(__file__).parents[2]


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests are running as an ordinary user already")
def test_the_shell_and_the_sandbox_work_for_an_ordinary_user():
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        os.chown(home, nobody.pw_uid, nobody.pw_gid)
        # The same libraries in a new environment, since the way to root's interpreter often leads through its home.
        subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", home / "venv"], check=True)
        [libraries] = home.glob("venv/lib/*/site-packages")
        (libraries / "root.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")

        def run(*command):
            return subprocess.run(
                command,
                cwd="/",
                env={"HOME": name, "PATH": os.environ["PATH"], "CI": os.environ.get("CI", "")},
                user=nobody.pw_uid,
                group=nobody.pw_gid,
                extra_groups=[],
                capture_output=True,
                text=True,
            )

        python = home / "venv/bin/python"
        if run("/bin/sh", "-c", '"$0" -c "import pytest, hostbus" && test -r "$1"', python, __file__).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                "`nobody` cannot read the interpreter or the project"
            )
        options = ["-q", "-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        done = run(python, "-m", "pytest", *options, PLUGINS / "sandbox/tests", PLUGINS / "shell/tests")

    assert done.returncode == 0, done.stdout + done.stderr
