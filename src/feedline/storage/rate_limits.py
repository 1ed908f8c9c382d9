"""Waiting for as long as a server asks. One such answer holds back all of a process's requests."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

_closed_until: dict[str, float] = {}  # by host or bucket


def hold(host: str, seconds: float) -> None:
    _closed_until[host] = max(_closed_until.get(host, 0), time.monotonic() + seconds)


def wait_for(host: str) -> None:
    while (left := _closed_until.get(host, 0) - time.monotonic()) > 0:
        time.sleep(left)


def asked_wait(error: BaseException) -> float:
    """The seconds that the answer behind an error says to wait, or 0."""
    headers = _headers(error) or _headers(error.__cause__)
    after = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", after):
        return float(after)
    if date := parsedate_tz(after):
        now = parsedate_tz(headers.get("date", ""))  # The server's clock may differ from ours.
        return mktime_tz(date) - (mktime_tz(now) if now else time.time())
    used_up = re.search(r"\br=0;\s*t=(\d+)", headers.get("ratelimit", ""))
    return float(used_up[1]) if used_up else 0


def _headers(error: Any) -> dict[str, str]:
    """Each library has its own place for them."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        found = response.get("ResponseMetadata", {}).get("HTTPHeaders")
    else:
        found = getattr(error, "headers", None) or getattr(response, "headers", None)
    return {name.lower(): value for name, value in (found or {}).items()}
