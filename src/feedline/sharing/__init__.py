"""`Loader`: the same global batches on any number of ranks.

The rows are dealt to a fixed number of streams, each of which runs the pipeline on its own share.
Every global batch has equally many slots for each stream, in stream order, and a rank takes a
consecutive range of slots. So the world size decides who reads a stream, and never what it holds.
"""
