"""Other libraries' objects at the border with users' functions."""

import numpy as np
import pytest
from support import elements, everywhere

import feedline as fl


def test_a_transformers_tokenizer_in_map_and_map_batches():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    texts = ["a b c", "b", "", "b a"]
    expected, ds = [dict(tokenizer(text)) for text in texts], fl.from_tensor_slices(texts)
    assert expected[0]["input_ids"] == [1, 2, 0]
    assert everywhere(ds.map(tokenizer)) == expected
    assert everywhere(ds.map_batches(lambda batch: tokenizer(batch.tolist()))) == expected
    assert everywhere(fl.from_tensor_slices(tokenizer(texts))) == expected


def test_from_indexable_takes_other_libraries_datasets(tmp_path):
    import datasets
    import h5py
    import pandas as pd
    import torch

    x, order = np.arange(12).reshape(6, 2), elements(fl.range(6).shuffle())
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        assert (
            elements(fl.from_indexable(file.create_dataset("x", data=x)).shuffle())
            == x[order].tolist()
        )
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.arange(6))
    assert elements(fl.from_indexable(tensors).shuffle()) == [(x[n].tolist(), n) for n in order]
    hub = datasets.Dataset.from_dict({"x": x, "chat": [[{"role": "user"}]] * 6})
    assert elements(fl.from_indexable(hub).shuffle()) == [hub[n] for n in order]
    assert elements(fl.from_indexable(pd.Series([5, 6], index=[1, 0]))) == [5, 6]
    with pytest.raises(TypeError, match="from_arrow"):
        fl.from_indexable(pd.DataFrame(x))
