"""Shares and intervals as text."""

from collections.abc import Sequence


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}%"


def span(interval: Sequence[float] | None) -> str:
    return "(no interval)" if interval is None else f"({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
