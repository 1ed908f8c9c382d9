"""The textbook tf.data program, ported line for line.

    python examples/textbook.py 'housing/train_*.csv' out/train

The files have a header, then eight features and a label on each line. `read_csv` and
`write_tfrecord` do the same job in two lines, many times faster.
"""

import sys

import numpy as np

import feedline as fl

N_INPUTS, N_SHARDS, STEPS_PER_SHARD = 8, 4, 10


def parse_line(line):
    fields = fl.decode_csv(line, record_defaults=[0.0] * N_INPUTS + [np.array([], np.float32)])
    return np.stack(fields[:-1]), np.stack(fields[-1:])


dataset = fl.list_files(sys.argv[1]).repeat()
dataset = dataset.interleave(lambda path: fl.read_text(path).skip(1), cycle_length=5)
dataset = dataset.shuffle(10_000)
dataset = dataset.map(parse_line)
dataset = dataset.batch(32)

# Each pass over a shuffled dataset is a new epoch, so name one to cut the shards from.
for shard in range(N_SHARDS):
    with fl.TFRecordWriter(f"{sys.argv[2]}-{shard:05d}-of-{N_SHARDS:05d}.tfrecord") as writer:
        part = dataset.skip(shard * STEPS_PER_SHARD).take(STEPS_PER_SHARD)
        for x_batch, y_batch in part.iterator(epoch=0):
            for x, y in zip(x_batch, y_batch):
                writer.write(fl.serialize_example({"input_features": x, "label": y}))
print(f"wrote {N_SHARDS * STEPS_PER_SHARD * 32} rows to {N_SHARDS} shards")
