"""Results saved as they come, each with the commit that it was measured on."""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

Summary = dict[str, Any]
_CODE = "src", "native", "CMakeLists.txt", ":(glob)benchmarks/**/*.py"


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=Path(__file__).parents[1])


def current_commit() -> str:
    """HEAD's short name. Uncommitted edits to the code add a digest of them after a `+`."""
    commit, edits = _git("rev-parse", "HEAD").decode()[:7], _git("diff", "HEAD", "--", *_CODE)
    return f"{commit}+{hashlib.sha256(edits).hexdigest()[:7]}" if edits else commit


class Journal:
    """The latest summary of each workload, for one commit and number of rounds."""

    def __init__(self, folder: Path, commit: str, rounds: int) -> None:
        self.path = folder / "results" / f"{commit}-{rounds}-rounds.json"
        saved = self.path.read_text("utf-8") if self.path.exists() else "{}"
        self.summaries: dict[str, Summary] = json.loads(saved)

    def has(self, name: str) -> bool:
        """A workload that failed does not count, so the next run tries it again."""
        return name in self.summaries and "error" not in self.summaries[name]

    def save(self, summary: Summary) -> None:
        self.summaries[summary["name"]] = summary
        self.path.parent.mkdir(exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.summaries, indent=1), "utf-8")
        draft.replace(self.path)
