"""States that release 4fddd52 saved over folders which are now listed otherwise."""

import json
from pathlib import Path

import pytest

import feedline as fl

RECORDED = json.loads(Path(__file__).with_name("released_listing_states.json").read_text())


@pytest.mark.parametrize("case", RECORDED)
def test_a_state_finishes_its_epoch_or_is_refused_until_the_old_listing_is_named(
    save, tmp_path, case
):
    files, state, left = (RECORDED[case][key] for key in ("files", "state", "left"))
    for number, name in enumerate(files):
        save("n\n" + "".join(f"{10 * number + row}\n" for row in range(3)), name)

    def rest(files=tmp_path, **given):
        iterator = fl.read_csv(files, shuffle_files=case == "shuffled", **given).iterator()
        iterator.load_state_dict(state)
        return [dict(row) for row in iterator]

    remedy = {
        "numbered": {"files": sorted(map(str, tmp_path.glob("*.csv")))},
        "partitioned": {"partitions": False},
        "splits": {"split": "all"},
        "underscore": {"files": f"{tmp_path}/[!_]*"},
    }.get(case, {})
    if remedy:
        with pytest.raises(ValueError, match="other data|holds the splits"):
            rest()
    assert rest(**remedy) == [{"n": n} for n in left]
