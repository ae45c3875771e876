import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parents[1] / "benchmarks" / "soak.py"


def test_a_short_soak_keeps_the_promises():
    done = subprocess.run([sys.executable, SOAK, "--kills", "100"], capture_output=True, text=True)

    assert done.stdout.endswith("100 kills, 0 faults\n"), done.stdout + done.stderr
    assert " 0 recoveries" not in done.stdout
