"""Python source that reads the surveyed files. Users' text enters it only through `repr`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedline.formats.missing import defaults_by_name
from feedline.formats.tfrecord.examples import Examples
from feedline.formats.tfrecord.features import Feature, FixedLen
from feedline.inspection.fields import FieldSurvey
from feedline.inspection.survey import Survey
from feedline.language.messages import WEIGHT_KEYS
from feedline.storage.locations import store_for

_MOST_FEATURES = 100  # A wider schema is left to inference.
_PLACEHOLDERS = {"f": math.nan, "i": 0, "O": b""}  # by the kind of an inferred feature


def python_call(survey: Survey, files: Sequence[str], given: Mapping[str, Any]) -> str:
    """The call with the user's arguments, and whatever more it takes to deliver every row."""
    arguments = {name: f"{_as_source(value)!r}," for name, value in given.items()}
    format = survey.format
    if format is None:  # The readers of image files have no `on_error=`.
        arguments.pop("on_error", None)
    elif isinstance(format, Examples) and 0 < len(survey.fields) <= _MOST_FEATURES:
        arguments.pop("defaults", None)  # The features have them.
        features = format.schema.features.items()
        arguments["features"] = _dict(_feature(survey.fields[name], f) for name, f in features)
    else:
        arguments |= _for_missing(survey, given.get("defaults"))

    paths = [store_for(path)[0].display(path) for path in files]
    inside = repr(paths[0] if len(paths) == 1 else paths)
    if arguments:
        lines = [f"{inside},", *(f"{name}={source}" for name, source in arguments.items())]
        inside = "".join(f"\n    {line}" for line in lines) + "\n"
    return f"import feedline as fl\n\nds = fl.{survey.reader}({inside})"


def _feature(field: FieldSurvey, feature: Feature) -> str:
    if isinstance(feature, FixedLen):
        default = _PLACEHOLDERS[feature.dtype.kind] if field.missing else feature.default
        feature = replace(feature, default=_as_source(default))
    return _entry(field, f"fl.{feature!r}")


def _for_missing(survey: Survey, given: Any) -> dict[str, str]:
    """Integers and bools have no NaN, so those with gaps get `defaults=`."""
    to_fill = [field for field in survey.fields.values() if not field.deliverable]
    if not to_fill:
        return {}
    if not isinstance(given, Mapping):
        given = defaults_by_name(given, {name: f.dtype for name, f in survey.fields.items()})
    entries = [f"{name!r}: {_as_source(value)!r}," for name, value in given.items()]
    entries += [_entry(field, repr(_placeholder(field))) for field in to_fill]
    return {"defaults": _dict(entries)}


def _placeholder(field: FieldSurvey) -> int:
    """A chat's turn without a weight counts fully, and 0 would leave it out of training."""
    value = field.name.rpartition("/")[2] in WEIGHT_KEYS
    return value if field.dtype == bool else int(value)


def _entry(field: FieldSurvey, source: str) -> str:
    comment = f"  # {field.missing:,} missing; choose the default" if field.missing else ""
    return f"{field.name!r}: {source},{comment}"


def _dict(entries: Iterable[str]) -> str:
    return "{" + "".join(f"\n        {entry}" for entry in entries) + "\n    },"


class _NotFinite(float):
    def __repr__(self) -> str:
        return f"float('{float(self)}')"


def _as_source(value: Any) -> Any:
    """An equal value whose `repr` is Python. That of NaN is not."""
    if isinstance(value, dict):
        return {key: _as_source(part) for key, part in value.items()}
    return _NotFinite(value) if isinstance(value, float) and not math.isfinite(value) else value
