"""Where pickles that earlier releases wrote look for `Vocabulary`."""

from feedline.features.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
