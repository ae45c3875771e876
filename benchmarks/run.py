"""Time hostbus beside its peers, in interleaved rounds, and print the ratios as Markdown.

    uv run benchmarks/run.py                       # every table
    uv run benchmarks/run.py targets --only Bus    # the rows of one table whose names contain a word

hostbus is installed as a user would have it, and the peers get an environment of their own. Each round of each case is
a fresh process, and every result is checked. TMPDIR chooses the disk, and must not be a tmpfs, where fsync is free.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from rows import PEER_CASES, TABLES, Row
lazy from chart import draw

HERE = Path(__file__).parent
type Round = dict[str, float]


def environment(name: str, *requirements: str) -> Path:
    python = HERE.parent / ".cache" / name / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, python.parents[1]], check=True)
    install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python, *requirements]
    subprocess.run(install, cwd=HERE.parent, check=True)
    return python


def measure(rows: list[Row], count: int) -> list[Round]:
    ours = environment("ours", "--reinstall-package", "hostbus", ".[kernel,remote,testing,web]", "playwright")
    peers = environment("peers", "--requirement", str(HERE / "requirements.txt"))
    figures = [figure for row in rows for figure in (row.ours, *row.against) if "/" in figure]
    rounds: list[Round] = [{} for _ in range(count)]
    for number, found in enumerate(rounds, 1):
        for case in dict.fromkeys(figure.partition("/")[0] for figure in figures):
            print(f"round {number}: {case}", file=sys.stderr)
            command = [peers if case.startswith(PEER_CASES) else ours, HERE / "measuring.py", case]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            found |= {f"{case}/{name}": value for name, value in json.loads(output.splitlines()[-1]).items()}
    return rounds


def pairs(row: Row, rounds: list[Round]) -> list[tuple[float, float]]:
    return [
        (found[row.ours], min(found[name] if "/" in name else float(name) for name in row.against)) for found in rounds
    ]


def ratio(row: Row, rounds: list[Round]) -> float:
    return statistics.median(ours / theirs for ours, theirs in pairs(row, rounds))


def amount(figure: str, value: float) -> str:
    if "idle" in figure:
        return f"{value:.2g}%"
    units = [("MiB", 1024), ("KiB", 1)] if "kib" in figure else [("s", 1e6), ("ms", 1e3), ("µs", 1)]
    unit, size = next(((unit, size) for unit, size in units if value >= size), units[-1])
    return f"{float(f'{value / size:.3g}'):g} {unit}"


def line(row: Row, rounds: list[Round]) -> str:
    """A ratio reads the way that its target does: so many times less, or so many times as much."""
    ours, theirs = (amount(row.ours, statistics.median(column)) for column in zip(*pairs(row, rounds), strict=True))
    inverted = row.limit is not None and row.limit < 1
    ratios = [b / a if inverted else a / b for a, b in pairs(row, rounds)]
    word = " less" if inverted else ""
    cells = [row.work, ours, f"{row.peer}: {theirs}" if "/" in row.against[0] else row.peer]
    cells.append(f"{statistics.median(ratios):.3g}×{word} ({min(ratios):.3g}–{max(ratios):.3g})")
    if row.limit:
        verdict = "met" if ratio(row, rounds) <= row.limit else "**missed**"
        cells.append(f"{1 / row.limit if inverted else row.limit:g}×{word}: {verdict}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the targets")
    options = parser.parse_args()
    tables = [
        [row for row in TABLES[name] if any(word in row.work for word in options.only)]
        for name in options.tables or TABLES
    ]
    rounds = measure([row for table in tables for row in table], options.rounds)
    for table in filter(None, tables):
        headings = ["Work", "hostbus", "Beside", "Ratio (range)", *(["Target"] if table[0].limit else [])]
        print(
            f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", *(line(row, rounds) for row in table), sep="\n"
        )
    if options.chart:
        races = [row for table in tables for row in table if row.limit and row.against[0].startswith(PEER_CASES)]
        draw([(row, ratio(row, rounds)) for row in races], options.chart)


if __name__ == "__main__":
    main()
