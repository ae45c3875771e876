"""Temporal's development server, for tests and benchmarks. Run as a script, it installs the server if it is missing."""

import shutil
import socket
import subprocess
import time

import platformdirs

PREFIX = platformdirs.user_cache_path("hostbus") / "temporal"
HOW_TO_INSTALL = "Temporal is not installed. Run plugins/remote/tests/setup."


def find_program():
    return shutil.which("temporal") or shutil.which("temporal", path=PREFIX / "bin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """The README's server, on a database in *folder*. *inside* is a command that enters a network namespace."""

    def __init__(self, folder, *, ip="127.0.0.1", inside=(), settings=()):
        port = free_port()
        self.address = f"{ip}:{port}"
        self._program = [*inside, find_program()]
        bound = "0.0.0.0" if inside else ip  # Its parts always reach each other on loopback.
        self._options = [f"--ip={bound}", f"--port={port}", f"--db-filename={folder}/temporal.db", "--headless"]
        self._options += ["--sqlite-pragma=journal_mode=WAL", "--log-level=never"]
        self._options += ["--dynamic-config-value=history.transferProcessorMaxPollRPS=100000"]
        self._options += ["--dynamic-config-value=frontend.enableServerVersionCheck=false"]  # It would call home.
        self._options += [f"--dynamic-config-value={each}" for each in settings]

    def start(self):
        command = [*self._program, "server", "start-dev", *self._options]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        probe = [*self._program, "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        deadline = time.monotonic() + 60
        while subprocess.run([*probe, "--tls=false"], capture_output=True).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError("Temporal did not start")
            time.sleep(0.1)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


if __name__ == "__main__":
    from real_model.parts import provide  # `setup` puts the project's tests on the path.

    provide("temporal", PREFIX, "temporalio-cli")
    print(f"Ready: {find_program()}")
