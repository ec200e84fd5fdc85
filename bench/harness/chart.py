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
    figure = Figure(figsize=(10, 12), layout="constrained")
    panels = results.order_rates, results.burst_rates, results.timing_errors
    orders, burst, timing = figure.subplots(3, height_ratios=[len(bars) for bars in panels])
    _draw_rates(orders, "Order timeouts", results.order_rates)
    _draw_rates(burst, "100,000 no-op tasks due at once", results.burst_rates)
    _draw_timing(timing, results.timing_errors)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _draw_rates(axes: Axes, work: str, rates: dict[str, float]) -> None:
    labels = sorted(rates, key=lambda label: -rates[label])
    bars = axes.barh(labels, [rates[label] for label in labels], color=_colors(labels))
    axes.bar_label(bars, fmt="{:,.0f}", padding=4)
    _finish(axes, f"{work}\nRuns a second; more is better")


def _draw_timing(axes: Axes, errors: dict[str, tuple[float, float]]) -> None:
    labels = sorted(errors, key=lambda label: errors[label])
    p50s, p99s = zip(*(errors[label] for label in labels), strict=True)
    axes.set_xscale("log")
    bars = axes.barh(labels, p99s, color=_colors(labels), alpha=0.4)
    axes.barh(labels, p50s, color=_colors(labels))
    texts = ["{:,.1f} / {:,.1f}".format(*errors[label]) for label in labels]
    axes.bar_label(bars, texts, padding=4)
    axes.minorticks_off()
    _finish(axes, "50 due a second\np50 / p99 ms from the due time; less is better (log scale)")


def _colors(labels: list[str]) -> list[str]:
    return [TASKBELL_COLOR if label.startswith("Taskbell") else PEER_COLOR for label in labels]


def _finish(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.3)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
