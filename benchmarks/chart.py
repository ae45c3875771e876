"""The chart in docs/performance.md."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from rows import Row


def draw(ratios: list[tuple[Row, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 0.42 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.work}, beside {row.peer}".replace("`", "") for row, _ in ratios]
    axes.barh(labels, [1 / ratio - 1 for _, ratio in ratios], left=1, height=0.6, color="#4c8dc9")
    for label, (row, ratio) in zip(labels, ratios, strict=True):
        axes.text(1.1 * max(1, 1 / ratio, 1 / (row.limit or 1)), label, f"{1 / ratio:.3g}×", va="center")
    axes.scatter([1 / (row.limit or 1) for row, _ in ratios], labels, marker="|", s=350, color="black", label="target")
    axes.set(xscale="log", xlim=(0.4, 100), xlabel="Times better than the peer")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hostbus"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
