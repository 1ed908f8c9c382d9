"""Where pickles that earlier releases wrote look for `TableEncoder`."""

from feedline.features.table_encoder import TableEncoder

__all__ = ["TableEncoder"]
