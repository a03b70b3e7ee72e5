"""Text formatting that needs no third-party import."""

from collections.abc import Iterable


def format_size_mm(size_m: Iterable[float]) -> str:
    """Return lengths in metres as text such as "120 x 80 x 35 mm"."""
    return " x ".join(f"{length_m * 1000:.0f}" for length_m in size_m) + " mm"
