"""Draws the chart in docs/reference/performance.md."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .results import Results

TASKBELL_COLOR = "#2563eb"
PEER_COLOR = "#9ca3af"


def draw(results: Results, path: Path) -> None:
    # Keep text as text in the SVG, and make the file the same for the same results.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "taskbell"})
    matplotlib.rcParams["font.sans-serif"] = ["Helvetica", "Arial", "DejaVu Sans"]
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    rates, lateness = figure.subplots(2)
    fastest = sorted(results.rates.items(), key=lambda bar: -bar[1])
    _draw_bars(rates, "100,000 due at once: runs a second (more is better)", fastest, "{:,.0f}")
    least_late = sorted(results.lateness.items(), key=lambda bar: bar[1])
    _draw_bars(
        lateness, "50 due a second: p99 lateness in ms (less is better)", least_late, "{:,.1f}"
    )
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _draw_bars(axes: Axes, title: str, bars: list[tuple[str, float]], label_format: str) -> None:
    labels, values = zip(*bars, strict=True)
    colors = [TASKBELL_COLOR if label.startswith("Taskbell") else PEER_COLOR for label in labels]
    axes.bar_label(axes.barh(labels, values, color=colors), fmt=label_format, padding=4)
    axes.set_title(title, loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
