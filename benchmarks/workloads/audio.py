"""Speech from a manifest: segments of long FLAC recordings, in random order."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Result, Round, Workload, consume

RATE, RECORDINGS, MINUTES, SEGMENTS = 16_000, 4, 20, 1000
BUDGET, WINDOW = 200, 1000  # seconds in a batch; rows sorted at a time
ONE_THREAD, PEER = "Feedline, one thread", "soundfile"


def speech(seed: int) -> Any:
    """Noise that swells and fades like syllables, which FLAC halves as it does speech."""
    rng = np.random.default_rng(seed)
    noise = np.convolve(rng.standard_normal(MINUTES * 60 * RATE, np.float32), np.hanning(6), "same")
    return (noise * rng.uniform(20, 400, MINUTES * 300).repeat(RATE // 5)).astype(np.int16)


def checksum(sound: Any) -> float:
    return float(np.abs(sound).sum(dtype=np.float64))


def prepare(folder: Path) -> float:
    import soundfile

    (folder / "talks").mkdir(exist_ok=True)
    if not (manifest := folder / "talks" / "manifest.jsonl").exists():
        for number in range(RECORDINGS):
            soundfile.write(folder / "talks" / f"{number}.flac", speech(number), RATE)
        rng, lines = np.random.default_rng(0), []
        for duration in rng.lognormal(1.8, 0.7, SEGMENTS).clip(0.5, 30).round(2):
            offset = round(rng.uniform(0, MINUTES * 60 - 30), 2)
            path = f"{rng.integers(RECORDINGS)}.flac"
            lines.append(json.dumps({"audio": path, "offset": offset, "duration": duration}))
        manifest.write_text("\n".join(lines))
    return sum(map(checksum, by_hand(folder)))


def by_hand(folder: Path) -> Iterator[Any]:
    import soundfile

    for row in map(json.loads, (folder / "talks" / "manifest.jsonl").read_text().splitlines()):
        with soundfile.SoundFile(folder / "talks" / row["audio"]) as file:
            file.seek(round(row["offset"] * RATE))
            yield file.read(round(row["duration"] * RATE), "float32")


def with_soundfile(folder: Path) -> Any:
    def run(check: bool) -> Round:
        return Round(SEGMENTS, sum(checksum(sound) if check else 0 for sound in by_hand(folder)))

    return run


def segments(folder: Path) -> fl.Dataset:
    rows = fl.read_jsonl(folder / "talks" / "manifest.jsonl").shuffle()
    return rows.decode_audio("audio", offset="offset", duration="duration", root=folder / "talks")


def feedline(threads: int | None, folder: Path) -> Any:
    rows = segments(folder)

    def run(check: bool) -> Round:
        with fl.options(**({"threads": threads} if threads else {})):
            return Round(SEGMENTS, sum(checksum(row["audio"]) if check else 0 for row in rows))

    return run


def batches(folder: Path) -> Any:
    loader = fl.Loader(
        segments(folder).batch_by_tokens(BUDGET, length="duration", window=WINDOW), remainder="keep"
    )
    cells = [(b["audio"].size, b["duration"].sum() * RATE) for b in loader]
    padded, real = np.sum(cells, axis=0)

    def run(check: bool) -> Round:
        outcome = consume(loader, check, "audio", lambda batch: checksum(batch["audio"]))
        outcome.notes["padding"] = 1 - real / padded
        return outcome

    return run


def targets(results: dict[str, Result]) -> dict[str, bool]:
    cost = results[PEER].rate / results[ONE_THREAD].rate
    padding = results["Feedline, batches by duration"].notes["padding"]
    return {
        f"on one thread, a segment costs at most 1.2× soundfile's ({cost:.2f}×)": cost <= 1.2,
        f"batches by duration waste under 15% on padding ({padding:.1%})": padding < 0.15,
    }


WORKLOADS = [
    Workload(
        "audio-segments",
        prepare,
        {
            "Feedline": partial(feedline, None),
            ONE_THREAD: partial(feedline, 1),
            "Feedline, batches by duration": batches,
            PEER: with_soundfile,
        },
        {PEER: 1 / 1.2},
        "segments",
        targets,
    )
]
