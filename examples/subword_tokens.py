"""Lines of text to padded batches of BERT's subword ids, with Hugging Face's `tokenizers`.

    python examples/subword_tokens.py vocab.txt sentences.txt

vocab.txt is that of https://huggingface.co/google-bert/bert-base-uncased. Needs tokenizers 1.0.
"""

import sys

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import feedline as fl

vocabulary_file, text_files = sys.argv[1], sys.argv[2:]
vocabulary = fl.Vocabulary.from_file(vocabulary_file, default=None)
start, end, padding = vocabulary.lookup(["[CLS]", "[SEP]", "[PAD]"]).tolist()

parts = Tokenizer(models.WordPiece(vocabulary_file))
parts.normalizer = normalizers.BertNormalizer(lowercase=True)
parts.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
tokenizer = parts.compile()


def tokenize(lines):
    """Gets thousands of lines at once. A row is cut to 512 ids, the most that BERT takes."""
    encodings = tokenizer.encode_batch(lines.tolist())
    rows = [[start, *encoding.ids[:510], end] for encoding in encodings]
    return {"ids": fl.Ragged(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))}


batches = (
    fl.read_text(text_files)
    .map_batches(tokenize)
    .batch_by_tokens(4096, padding_values=padding, mask=True)
)

for batch in batches:
    ids, mask = batch["ids"], batch["ids_mask"]
    first = fl.strings.join(vocabulary.decode(ids[0][mask[0]]), " ")
    print(f"{ids.shape[0]} x {ids.shape[1]}, {mask.sum()} tokens: {first!r}")
