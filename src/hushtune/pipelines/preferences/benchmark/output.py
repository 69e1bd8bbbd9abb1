"""A benchmark's points as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from hushtune.base.terminal import format_table
from hushtune.engine.reports.text import format_percent
from hushtune.pipelines.preferences.benchmark.sweep import Point

_COLOURS = {"tuned": "#2a7ab0", "paper": "#c98a00"}


def format_points(points: Sequence[Point]) -> list[str]:
    """Return the benchmark's results as the lines of a table."""
    rows = [("recipe", "epsilon", "agreement", "95% interval", "at equal length")]
    for point in points:
        figures = (
            format_percent(point.agreement),
            f"+-{100 * point.half_interval:.1f}",
            format_percent(point.equal_length_agreement),
        )
        rows.append((_format_label(point), _format_epsilon(point.epsilon), *figures))
    return [
        *format_table(rows),
        "",
        f"The longer reply wins {format_percent(points[0].longer_wins)}. Chance is 50%.",
    ]


def save_plot(points: Sequence[Point], path: Path) -> None:
    """Save a plot of agreement against epsilon, with a line for each recipe and a mark for each ablation."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes, epsilons = figure.subplots(), list(dict.fromkeys(point.epsilon for point in points))
    for recipe, colour in _COLOURS.items():
        line = [point for point in points if point.recipe == recipe and point.ablation is None]
        heights, errors = [100 * p.agreement for p in line], [100 * p.half_interval for p in line]
        axes.errorbar(range(len(line)), heights, errors, color=colour, marker="o", capsize=3, label=recipe)
    for number, (point, marker) in enumerate(zip((p for p in points if p.ablation), "s^D", strict=False)):
        # Beside their epsilon, so that the bars do not hide each other.
        place = epsilons.index(point.epsilon) + 0.12 * (number + 1)
        style = {
            "color": _COLOURS[point.recipe],
            "label": _format_label(point),
            "fmt": marker,
            "mfc": "white",
            "capsize": 3,
        }
        axes.errorbar(place, 100 * point.agreement, 100 * point.half_interval, **style)  # type: ignore[arg-type]
    axes.axhline(100 * points[0].longer_wins, color="grey", linestyle="--", label="the longer reply wins")
    axes.axhline(50, color="grey", linestyle=":", label="chance")
    axes.set_xticks(range(len(epsilons)), [_format_epsilon(epsilon) for epsilon in epsilons])
    axes.set(xlabel="ε", ylabel="Agreement with held-out labels, %")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)


def _format_label(point: Point) -> str:
    """Return a point's label: its recipe, with any ablation."""
    return f"{point.recipe}, {point.ablation}" if point.ablation else point.recipe


def _format_epsilon(epsilon: float | None) -> str:
    """Return an epsilon as text, where None means no noise."""
    return "no noise" if epsilon is None else f"{epsilon:g}"
