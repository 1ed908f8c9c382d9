"""Sharing a pipeline among ranks: the `Loader`, and the simpler `distribute`.

The rows are dealt to a fixed number of streams, each of which runs the pipeline on its own share.
Every global batch has equally many slots for each stream, in stream order, and a rank takes a
consecutive range of slots. So the world size decides who reads a stream, and never what it holds.

The words for dividing one pass over a source come from a game of cards:

    deck      The source's partitions, which each pass puts in another order.
    position  The number of an element, once the pass's elements are laid end to end.
    counts    How many positions each row takes, where a filter or a pack changes that.
    deal      The node that stands for the source in a stream's plan, and gives it its hand.
    hand      The positions that one stream gets.
    group     Streams that take turns at one stretch of positions. Most have a single stream.
    piece     Consecutive positions that are read together, such as one shuffle window.

A `Place` is an epoch, a step and a cursor, and is all that resuming needs. To go on under other
settings, a state must also tell which rows have been given, that is, handed out in batches:

    listing    A source's files and partitions, which stand in for it if the files change.
    due        Rows that a stream has read and not yet given, as those in a shuffle's window.
    account    One source's listing and deals, how far each stream got, and the rows that are due.
    history    The accounts from every change of settings in this epoch.
    remaining  A source without the rows that its accounts show as given. It is dealt anew.

Read `loader.py` first, then `global_plan.py`, `streams.py`, `deal.py` and `deck.py`.
"""
