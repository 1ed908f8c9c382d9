"""All-or-nothing output. Readers find the old files, the new ones, or a shard missing."""

import os
import platform
import re
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from feedline.plan.digest import digest
from feedline.storage.listing import Path, index_location
from feedline.storage.locations import split_location, store_for
from feedline.storage.names import SHARD, shard_name
from feedline.storage.outputs import LocalOutput, Output, check_process
from feedline.storage.store import StorageOptions, Store

_HIDDEN = re.compile(r"\.(?P<name>.+)\.(?P<token>[0-9a-f]{12})\.(?P<kind>new|old)")
_SUFFIXES = {None: "", "gzip": ".gz", "zlib": ".zlib", "zstd": ".zst"}
_DAY = 24 * 60 * 60


def _machine() -> str:
    """How the tokens in this machine's drafts begin."""
    return digest(platform.node().encode())[:4]


def _hidden(location: str, token: str, kind: str) -> str:
    folder, name = split_location(location)
    return f"{folder}.{name}.{token}.{kind}"


def write_atomically(store: Store, location: str, *parts: bytes | memoryview) -> None:
    """Replaces one file, or leaves it as it was."""
    with replacing(store, location) as output:
        for part in parts:
            output.write(part)


@contextmanager
def replacing(store: Store, location: str) -> Iterator[Output]:
    """A file to write, which is finished and takes the place of `location` if the block ends well.

    Several processes may do this at once, and the last to end wins. A local draft is locked until
    it has its name, which is how `remove_dead_drafts` knows that its writer is alive.
    """
    with ExitStack() as locks, Commit(store, [location]) as commit, commit.outputs() as (output,):
        if isinstance(output, LocalOutput) and sys.platform != "win32":
            with suppress(OSError, ValueError):  # No locks on this mount, or no open file.
                descriptor = os.dup(output.fileno())
                locks.callback(os.close, descriptor)
                _lock(descriptor)
        yield output
        output.finish()


def remove_dead_drafts(store: Store, location: str) -> None:
    """Removes what killed processes left of `replacing(store, location)` on a local disk.

    A lock may not reach other machines, so their drafts must also be a day old. So must an empty
    one, whose writer may be about to lock it.
    """
    folder, name = split_location(location)
    names = store.names(folder) if store.is_local and sys.platform != "win32" else []
    for draft in filter(None, map(_HIDDEN.fullmatch, names)):
        if (draft["name"], draft["kind"]) == (name, "new"):
            with suppress(OSError), open(store.anchored(folder + draft[0]), "rb") as stream:
                _lock(stream.fileno(), shared=True)
                status = os.fstat(stream.fileno())
                ours = draft["token"].startswith(_machine()) and status.st_size
                if ours or time.time() - status.st_mtime > _DAY:
                    store.remove(folder + draft[0])


def _lock(descriptor: int, shared: bool = False) -> None:
    """A writer waits for its exclusive lock. Asking for a shared one raises while it is held."""
    import fcntl

    fcntl.flock(descriptor, (fcntl.LOCK_SH | fcntl.LOCK_NB) if shared else fcntl.LOCK_EX)


class Commit:
    """Write to `drafts` inside a `with` block; they become `locations` if it ends well.

    Drafts are hidden files. Every old file is moved aside before any new one gets its name, so no
    moment shows a complete mix, and a store's rename may be a copy followed by a delete.
    """

    def __init__(
        self, store: Store, locations: Sequence[str], replaced: Sequence[str] = ()
    ) -> None:
        self.store, self.locations, self._replaced = store, list(locations), list(replaced)
        self._token, self._process = _machine() + secrets.token_hex(4), os.getpid()
        self._leftovers: list[str] = []
        self.drafts = [_hidden(location, self._token, "new") for location in locations]

    @classmethod
    def for_shards(
        cls,
        prefix: Path,
        shards: int,
        extension: str,
        compression: str | None,
        overwrite: bool,
        storage_options: StorageOptions = None,
    ) -> Self:
        """Names a set of shards. One shard whose prefix has the extension keeps just that name."""
        store, location = store_for(prefix, storage_options)
        folder, base = split_location(location)
        if not base:
            raise ValueError(f"the prefix must end in a name, as in {store.display(folder)}train")
        suffix = extension + _SUFFIXES[compression]
        if base.endswith(suffix) and shards == 1:
            names, stem = [base], None
        else:
            stem = base.removesuffix(suffix).removesuffix(extension)
            names = [shard_name(stem, index, shards, suffix) for index in range(shards)]

        def ours(name: str) -> bool:
            if stem is None or not (shard := SHARD.fullmatch(name)):
                return name in names
            return shard["prefix"] == stem and shard["suffix"] in endings

        endings = {extension + ending for ending in _SUFFIXES.values()}
        present = store.names(folder)
        old = sorted(folder + name for name in present if ours(name))
        if old and not overwrite:
            raise FileExistsError(
                f"{store.display(old[0])} exists; pass overwrite=True to replace it"
            )
        commit = cls(store, [folder + name for name in names], old)
        hidden = filter(None, map(_HIDDEN.fullmatch, present))
        index = index_location(names[0])
        commit._leftovers = [folder + m[0] for m in hidden if ours(m["name"]) or m["name"] == index]
        return commit

    def clear_leftovers(self) -> Self:
        """Makes a commit that ends well remove what killed writes to its locations left."""
        folder = split_location(self.locations[0])[0]
        hidden = filter(None, map(_HIDDEN.fullmatch, self.store.names(folder)))
        self._leftovers = [folder + m[0] for m in hidden if folder + m["name"] in self.locations]
        return self

    @contextmanager
    def outputs(self) -> Iterator[list[Output]]:
        """Creates the drafts. Any that the block leaves unfinished are abandoned."""
        with ExitStack() as cleanup:
            outputs = []
            for draft in self.drafts:
                outputs.append(self.store.create(draft))
                cleanup.callback(outputs[-1].abandon)
            yield outputs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and os.getpid() != self._process:
            return  # A forked child is ending, and the drafts are its parent's.
        check_process(self._process, self.store.display(self.locations[0]))
        try:
            if kind is None:
                self._publish()
        except BaseException:
            self._remove(self.drafts)
            raise
        if kind is not None:
            self._remove(self.drafts)

    def _publish(self) -> None:
        # A lone file that keeps its name is replaced in one step.
        old = [] if len(self.drafts) == 1 and self._replaced == self.locations else self._replaced
        aside = [_hidden(location, self._token, "old") for location in old]
        folder = split_location(self.locations[0])[0]
        done = []
        try:
            for moves in (zip(old, aside), zip(self.drafts, self.locations)):
                for source, target in moves:
                    self.store.rename(source, target)
                    done.append((source, target))
                if done:
                    self.store.sync(folder)
        except BaseException:
            if len(done) < len(old) + len(self.drafts):
                with suppress(OSError):  # The first failure ends the undoing, or sets could mix.
                    for source, target in reversed(done):
                        self.store.rename(target, source)
            raise
        self._remove(aside + self._leftovers)  # Leftovers are from writes that were killed.

    def _remove(self, locations: Sequence[str]) -> None:
        for location in locations:
            with suppress(OSError):
                self.store.remove(location)
