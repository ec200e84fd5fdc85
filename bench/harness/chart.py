"""The picture in docs/reference/performance.md."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .figures import Findings

OURS, THEIRS = "#2563eb", "#9ca3af"


def draw(findings: Findings, path: Path) -> None:
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "taskbell"})
    matplotlib.rcParams["font.sans-serif"] = ["Helvetica", "Arial", "DejaVu Sans"]
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    rates, lateness = figure.subplots(2)
    fastest = sorted(findings.rates.items(), key=lambda bar: -bar[1])
    _bars(rates, "100,000 due at once: runs a second (more is better)", fastest, "{:,.0f}")
    promptest = sorted(findings.lateness.items(), key=lambda bar: bar[1])
    _bars(lateness, "50 due a second: p99 lateness in ms (less is better)", promptest, "{:,.1f}")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _bars(axes: Axes, title: str, bars: list[tuple[str, float]], form: str) -> None:
    labels, values = zip(*bars, strict=True)
    colors = [OURS if label.startswith("Taskbell") else THEIRS for label in labels]
    axes.bar_label(axes.barh(labels, values, color=colors), fmt=form, padding=4)
    axes.set_title(title, loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
