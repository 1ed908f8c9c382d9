"""A small entity tagger, with a string Variable of each sentence's latest predicted tags.

    python examples/wnut_tagger.py wnut17/ [MODEL_DIR]

The folder holds wnut17train.conll and emerging.dev.conll (Derczynski et al. 2017, CC BY 4.0), from
https://github.com/leondz/emerging_entities_17. Needs torch.
"""

import sys
from functools import partial

import numpy as np
import torch

import feedline as fl

TRAIN, DEV = (fl.read_conll(f"{sys.argv[1]}/{n}.conll") for n in ["wnut17train", "emerging.dev"])
WORDS, PADDING = 5000, -100
tags = fl.Vocabulary.build(TRAIN.select("tags"))
latest = fl.Variable([""] * sum(1 for _ in TRAIN))


def input_fn(sentences):
    words = fl.Vocabulary.build(TRAIN.select("tokens"), 2, WORDS - 1, num_oov_buckets=1)
    estimator.register("words", words)

    def encode(origin, rows):
        shapes = fl.strings.regex_replace(rows["tokens"], r"^\p{Lu}.*", "A")
        capital = fl.Ragged((shapes.values == "A").astype(int), shapes.offsets)
        features = {"row": origin["row"], "word": words.lookup(rows["tokens"]), "capital": capital}
        return features, tags.lookup(rows["tags"])

    encoded = sentences.with_origin().map_batches(encode)
    return encoded.shuffle().padded_batch(32, padding_values=(-1, PADDING))


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.word, self.capital = torch.nn.Embedding(WORDS, 32), torch.nn.Embedding(2, 32)
        self.layers = torch.nn.Sequential(
            torch.nn.Dropout(0.3),
            torch.nn.Conv1d(32, 64, 3, padding=1),
            torch.nn.ReLU(),
            torch.nn.Conv1d(64, len(tags), 1),
        )

    def forward(self, x):
        real = x["word"] >= 0
        vectors = (self.word(x["word"] * real) + self.capital(x["capital"] * real)) * real[
            ..., None
        ]
        scores = self.layers(vectors.mT)
        if self.training:
            guesses = zip(tags.decode(scores.argmax(1).numpy()), real.numpy())
            latest.scatter_update(x["row"].numpy(), [" ".join(row[keep]) for row, keep in guesses])
        return scores


def model_fn(params):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    tagger, weight = Tagger(), torch.tensor(np.where(tags.words == "O", 0.2, 1)).float()
    return tagger, torch.optim.Adam(tagger.parameters(), 0.01), torch.nn.CrossEntropyLoss(weight)


def entities(sentence, names):
    """The (sentence, type, start, end) of each entity. As in CoNLL's scorer, I- may begin one."""
    start = None
    for at, name in enumerate([*names, "O"]):
        if start is not None and name != "I-" + names[start][2:]:
            yield sentence, names[start][2:], start, at
            start = None
        if start is None and name != "O":
            start = at


estimator = fl.Estimator(model_fn, *sys.argv[2:3])
estimator.register("latest", latest)
estimator.train(partial(input_fn, TRAIN), max_steps=800)

true, found = set(), set()
for batch in estimator.predict(partial(input_fn, DEV)):
    for row, scores, label in zip(batch["origin"]["row"], batch["prediction"], batch["label"]):
        true.update(entities(row, tags.decode(label[label != PADDING])))
        found.update(entities(row, tags.decode(scores.argmax(0)[label != PADDING])))
print(f"entity F1 {2 * len(true & found) / (len(true) + len(found)):.3f} on {len(true)} entities")
print(f"{(latest.numpy() != '').sum()} sentences have tags; the first: {latest[0]}")
