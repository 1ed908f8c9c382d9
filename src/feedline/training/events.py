"""Scalars for TensorBoard."""

import time
from collections.abc import Mapping

from tensorboardX.proto.event_pb2 import Event

from feedline import _native
from feedline.formats.storage import Store


class EventLog:
    """Writes a file at each flush, as object stores cannot append."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._events: list[Event] = []

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._events.append(Event(wall_time=time.time(), step=step, summary={"value": values}))

    def flush(self) -> None:
        if not self._events:
            return
        events = [Event(wall_time=self._events[0].wall_time, file_version="brain.Event:2")]
        events, self._events = events + self._events, []
        output = self._store.create(f"{self._folder}events.out.tfevents.{time.time_ns()}")
        output.write(b"".join(_native.frame_record(e.SerializeToString()) for e in events))
        output.finish()
