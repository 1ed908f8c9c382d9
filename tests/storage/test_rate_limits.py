"""A server that says how long to wait is obeyed."""

from types import SimpleNamespace

import pytest
from servers import Web, serving

import feedline as fl
from feedline.storage import rate_limits, remote

DATES = {"Date": "Tue, 01 Jan 2030 00:00:00 GMT", "Retry-After": "Tue, 01 Jan 2030 00:01:10 GMT"}


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in the waits."""
    clock = SimpleNamespace(now=0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(rate_limits, "time", clock)
    monkeypatch.setattr(rate_limits, "_closed_until", {})
    monkeypatch.setattr(remote, "PAUSES", ())
    return clock


@pytest.fixture
def web():
    with serving(Web()) as web:
        web.files = {"/a": b"one\ntwo\n"}
        yield web


@pytest.mark.parametrize(
    ("status", "headers"),
    [(429, {"Retry-After": 70}), (503, {"retry-after": 70}), (429, {"RateLimit": '"a";r=0;t=70'})],
)
def test_a_read_waits_as_long_as_it_is_told(web, clock, status, headers):
    web.statuses, web.refusal_headers = [status] * 3, headers
    assert list(fl.read_text(f"{web.url}/a")) == ["one", "two"]
    assert clock.now == 210


def test_a_wait_without_end_is_an_error(web, clock):
    web.statuses, web.refusal_headers = [429] * 100, {"Retry-After": 400}
    with pytest.raises(ConnectionError, match="asks to wait for 1,200 s"):
        fl.read_text(f"{web.url}/a")
    assert len(web.requests) == 3


def test_the_answers_of_other_libraries_are_understood():
    pytest.importorskip("s3fs")
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    answer = {"Error": {"Code": "SlowDown"}, "ResponseMetadata": {"HTTPHeaders": DATES}}
    assert rate_limits.asked_wait(translate_boto_error(ClientError(answer, "GetObject"))) == 70
    assert rate_limits.asked_wait(OSError("no answer")) == 0


def test_the_hub_is_waited_for(clock, monkeypatch):
    from feedline.storage.hub import HubClient

    store, location = remote.RemoteStore("hf://datasets/me/set/a"), "hf://datasets/me/set/a"
    answers = [
        SimpleNamespace(status_code=200, headers={}, content=b"abc", history=[], url="signed"),
        SimpleNamespace(status_code=429, headers={"RateLimit": '"resolvers";r=0;t=300'}),
    ]
    monkeypatch.setattr(HubClient, "fs", SimpleNamespace(url=str))
    monkeypatch.setattr(HubClient, "_get", lambda *_: answers.pop())
    assert remote.File(location, 3, "v1", store, location).content() == b"abc"
    assert clock.now == 300
