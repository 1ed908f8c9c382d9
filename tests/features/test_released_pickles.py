import pickle
from pathlib import Path

from support import plain


def test_pickles_of_the_release_4fddd52_load():
    """They were fitted to the words b, a, b, b and the numbers 1, 3, 1, 3."""
    file = Path(__file__).parents[1] / "golden" / "features_4fddd52.pickle"
    vocabulary, encoder, statistics, variable = pickle.loads(file.read_bytes())
    rows = {"word": ["a", "b"], "x": [1.0, 3.0]}
    assert plain(vocabulary.counts[vocabulary.lookup(["a", "b"])]) == [1, 3]
    assert plain(encoder(rows)) == {"word": [1, 0], "x": [0, 1]}
    assert plain(statistics.transform(rows)) == {"word": [0, 1], "x": [-1, 1]}
    assert plain(variable.numpy()) == [1, 2]
