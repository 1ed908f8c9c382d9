"""`hf://` URLs, through the Hub's own client and a mock of its server."""

import hashlib
import json
import pickle
import re
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from servers import Page, Web, serving
from support import elements

import feedline as fl

pytest.importorskip("huggingface_hub")

REPO = "hf://datasets/me/set"
LINES = b"n\n" + b"".join(b"%d\n" % n for n in range(300_000))


def sha(content):
    return hashlib.sha256(content).hexdigest()


class HubPage(Page):
    """Lists `files`, and redirects a download to a signed URL on another server."""

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append(path := unquote(url.path))
        if self.headers["Authorization"] != "Bearer dummy":
            return self.answer(403, b"")
        if name := re.fullmatch("/datasets/me/set/resolve/main/(.*)", path):
            content = hub.files[name[1]]
            hub.cdn.files[f"/{sha(content)}"] = content
            target = f"{hub.cdn.url}/{sha(content)}?signature={hub.signature}"
            return self.answer(302, b"", {"Location": target, "X-Linked-ETag": f'"{sha(content)}"'})
        if not (tree := re.fullmatch("/api/datasets/me/set/tree/main/?(.*)", path)):
            return self.answer(200, b'{"id": "me/set"}')
        deep = parse_qs(url.query)["recursive"][0].lower() == "true"
        entries = list(self.entries(f"{tree[1]}/".lstrip("/"), deep).values())
        if not entries:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        return self.answer(200, json.dumps(entries).encode())

    def entries(self, folder, deep):
        found = {}
        for name, content in self.server.files.items():
            lfs = {"oid": sha(content), "size": len(content), "pointerSize": 130}
            found[name] = {"type": "file", "oid": "0" * 40, "size": len(content), "lfs": lfs}
            while name := name.rpartition("/")[0]:
                found[name] = {"type": "directory", "oid": "0" * 40}
        return {
            name: entry | {"path": name}
            for name, entry in found.items()
            if name.startswith(folder) and (deep or "/" not in name[len(folder) :])
        }


@pytest.fixture
def hub():
    with serving(Web(HubPage)) as hub, serving(Web()) as hub.cdn:
        hub.files = {"README.md": b"# Card", "data/a.csv": LINES, "data/b.csv": b"n\n-1\n"}
        hub.options, hub.signature = {"endpoint": hub.url, "token": "dummy"}, 1
        hub.cdn.allows = lambda request: (
            request.path.endswith(f"={hub.signature}") and "Authorization" not in request.headers
        )
        yield hub


def total(dataset):
    return sum(int(batch["n"].sum()) for batch in dataset.batch(100_000))


def count(hub, word):
    return sum(word in path for path in hub.requests)


@pytest.mark.parametrize(
    "names",
    [[""], ["/data"], ["/data/*.csv"], ["/*/*.csv"], ["/**/*.csv"], ["/data/a.csv", "/data/b.csv"]],
)
def test_one_listing_and_one_call_for_each_file(hub, names):
    rows = fl.read_csv([REPO + name for name in names], storage_options=hub.options)
    assert total(rows) == total(pickle.loads(pickle.dumps(rows))) == sum(range(300_000)) - 1
    assert (count(hub, "/tree/"), count(hub, "/resolve/"), len(hub.requests)) == (1, 2, 4)
    assert len(hub.cdn.requests) > 4


def test_a_signed_url_that_expires_is_renewed(hub):
    rows = fl.read_csv(f"{REPO}/data/a.csv", storage_options=hub.options)
    hub.signature += 1
    assert total(rows) == sum(range(300_000)) and count(hub, "/resolve/") == 2


def test_a_new_commit_is_noticed_and_a_new_dataset_sees_it(hub):
    lines = fl.read_text(f"{REPO}/data/b.csv", storage_options=hub.options)
    hub.files["data/b.csv"] = b"n\n-2\n"
    with pytest.raises(fl.DataError, match="changed after it was listed"):
        list(lines)
    assert elements(fl.read_text(f"{REPO}/data/b.csv", storage_options=hub.options)) == ["n", "-2"]


def test_ranks_write_nothing_to_the_repository(hub):
    lines = fl.read_text(f"{REPO}/data/b.csv", storage_options=hub.options)
    assert elements(lines.distribute(0, 1)) == ["n", "-1"] and len(hub.requests) == 3


def test_a_refusal_is_not_retried(hub):
    with pytest.raises(PermissionError) as raised:
        fl.read_csv(REPO, storage_options=hub.options | {"token": "dummy-wrong"})
    assert len(hub.requests) == 1 and "dummy-wrong" not in str(raised.value)
