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


def find_server():
    return shutil.which("llama-server") or shutil.which("llama-server", path=LLAMA / "bin")


def set_up():
    CACHE.mkdir(parents=True, exist_ok=True)
    if not find_server():
        if not shutil.which("micromamba"):
            sys.exit("Neither llama-server nor micromamba is on PATH. Install llama.cpp, or micromamba to fetch it.")
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run("micromamba", "create", "--yes", "--quiet", "--prefix", LLAMA, *channel, "llama.cpp=*=cpu*")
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
