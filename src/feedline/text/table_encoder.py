"""Where pickles that earlier releases wrote look for `TableEncoder`."""

from typing import Any

from feedline.features import table_encoder


def TableEncoder(*given: Any) -> table_encoder.TableEncoder:
    return table_encoder.TableEncoder(*given)._compare_exactly()
