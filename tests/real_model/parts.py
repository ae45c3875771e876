"""Where llama.cpp and the model are kept. Run as a script, it fetches whichever is missing."""

import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

HERE = Path(__file__).parent
CACHE = platformdirs.user_cache_path("hostbus") / "real-model"
LLAMA = CACHE / "llama.cpp"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
WEIGHTS = CACHE / f"{Path(REPOSITORY).name}-Q8_0.gguf"


def find(program, prefix):
    return shutil.which(program) or shutil.which(program, path=prefix / "bin")


def provide(program, prefix, package):
    """Install conda-forge's *package* into *prefix*, unless its *program* is there or on PATH."""
    if not find(program, prefix):
        if not shutil.which("micromamba"):
            sys.exit(f"Neither {program} nor micromamba is on PATH. Install {program}, or micromamba to fetch it.")
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, package)


def find_server():
    return find("llama-server", LLAMA)


def set_up():
    CACHE.mkdir(parents=True, exist_ok=True)
    provide("llama-server", LLAMA, "llama.cpp=*=cpu*")
    if not WEIGHTS.exists():
        unfinished = WEIGHTS.with_suffix(".part")
        _run("uv", "run", "--script", HERE / "convert.py", REPOSITORY, unfinished)
        unfinished.replace(WEIGHTS)
    print(f"Ready: {find_server()} and {WEIGHTS}")


def _run(*command):
    if subprocess.run(command).returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    set_up()
