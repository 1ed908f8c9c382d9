"""The manual lists every warning, each with a kind that may warn."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
KINDS = {"You said to skip", "A line does nothing", "Right but slow"}
# What each call of `warn` can say, by its file. Ray passes on its workers' warnings.
CALLS = {
    "api/discarded.py": [["returns a new dataset and changes nothing"]],
    "engine/skipped.py": [["skipped"]],
    "huggingface/arguments.py": [["a loader has no use for"]],
    "integrations/ray/tasks.py": [[]],
    "ops/ignore_errors.py": [["ignore_errors() has no effect"]],
    "sharing/loader.py": [
        ["has no effect, and every rank reads one"],
        ["streams are replayed"],
        ["ranks reads all rows", "repeat one another's"],
    ],
    "training/checkpoints.py": [["going back to"]],
}


def test_the_list_of_warnings_is_complete():
    package, found, texts = ROOT / "src" / "feedline", Counter(), []
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.append(node.value)
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("warn", "warnings.warn"):
                found[path.relative_to(package).as_posix()] += 1
    assert found == {"errors.py": 1} | {name: len(calls) for name, calls in CALLS.items()}

    section = (ROOT / "docs/guarantees.md").read_text().split("## Warnings")[1].split("\n## ")[0]
    listed = {words: kind for kind, words in re.findall(r"^\| (.+?) \| `(.+?)` \|", section, re.M)}
    assert listed.keys() == {words for calls in CALLS.values() for call in calls for words in call}
    assert set(listed.values()) <= KINDS
    assert all(any(words in text for text in texts) for words in listed)
