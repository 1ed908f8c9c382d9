"""Where pickles that earlier releases wrote look for `Statistics`."""

from feedline.features.statistics import Statistics

__all__ = ["Statistics"]
