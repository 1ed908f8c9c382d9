"""Checks that many test files share."""

import numpy as np
import pytest

import feedline as fl
from feedline.testing.order import FreshPasses

SETTINGS = [
    {},
    {"threads": 1, "block_rows": 1},
    {"threads": 2, "block_rows": 3},
    {"threads": 3, "block_rows": 16},
    {"threads": 4, "block_rows": 7, "memory_limit": 2000},
]


def mostly_slow(cases, quick=4):
    """The cases of a long property test, of which `make quick` runs only the first few."""
    cases = list(cases)
    return cases[:quick] + [pytest.param(case, marks=pytest.mark.slow) for case in cases[quick:]]


def plain(value):
    """An element as Python lists, tuples and dicts, with NaN as None so that it compares equal."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, fl.Ragged):
        return plain(value.to_list())
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    return None if value != value else value


def elements(dataset, epoch=0):
    return [plain(element) for element in dataset.iterator(epoch)]


def everywhere(dataset, epoch=0):
    """The elements, after checking that no thread count, block size or memory limit alters them."""
    results = []
    for settings in SETTINGS:
        with fl.options(**settings):
            results.append(elements(dataset, epoch))
        assert results[-1] == results[0], settings
    return results[0]


def until_error(dataset):
    """The elements before a DataError, and the error: the same under all settings."""
    outcomes = []
    for settings in SETTINGS:
        rows = []
        try:
            with fl.options(**settings):
                rows.extend(map(plain, dataset.iterator(0)))
        except fl.DataError as error:
            outcomes.append((rows, error))
        else:
            raise AssertionError(f"no error with {settings}, but {rows}")
        assert (rows, str(outcomes[-1][1])) == (outcomes[0][0], str(outcomes[0][1])), settings
    return outcomes[0]


def check_resume(build, epoch=1):
    """Restores a fresh iterator at every position, under other settings, and compares the rest.

    Each restored iterator is itself saved and restored once more. Origins are compared too.
    """
    expected = everywhere(build().with_origin(), epoch)
    passes = FreshPasses(build, epoch, plain)
    for settings in SETTINGS[0], SETTINGS[2]:
        passes.check_restores(expected, range(len(expected) + 1), settings, SETTINGS)
    return expected
