"""Talks to the Hugging Face hub, or to the mirror that HF_ENDPOINT names."""

import json
import os
import re
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from agent.errors import StepFailed

PIECE = 1 << 20
COMMIT = re.compile(r"[0-9a-f]{40}")


class Interrupted(Exception):
    """Another try may work."""


class NotFound(StepFailed):
    pass


@dataclass(frozen=True)
class File:
    name: str
    size: int
    digest: str  # the SHA-256 of a large file, or git's SHA-1 of a small one


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Mirrors answer 308, which Python 3.10 does not follow."""

    def http_error_308(self, request: Any, reply: Any, code: int, message: str, headers: Any) -> Any:
        return self.http_error_307(request, reply, 307, message, headers)


class _Token(urllib.request.BaseHandler):
    """Sees each request, also after a redirect, and gives the token only to those for the hub itself."""

    def __init__(self, endpoint: str, token: str | None) -> None:
        self.origin, self.token = urlsplit(endpoint)[:2], token

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if self.token and urlsplit(request.full_url)[:2] == self.origin:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        return request

    https_request = http_request


class Client:
    """For one repository."""

    def __init__(self, repo: str, token: str | None) -> None:
        self.repo, self.has_token = repo, bool(token)
        self.endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        if not re.match(r"https?://", self.endpoint):
            raise StepFailed(f"HF_ENDPOINT is {self.endpoint!r}. Make it an address that starts with https://.")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise StepFailed("the token for the hub has a space or a stray character in it. Copy it again.")
        self.timeout = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or 60)
        self.opener = urllib.request.build_opener(_Redirects(), _Token(self.endpoint, token))

    def newest(self) -> str:
        with self._get(f"api/models/{self.repo}/revision/main") as reply:
            commit: str = json.load(reply)["sha"]
            if not COMMIT.fullmatch(commit):
                raise ValueError(f"{commit!r} is no commit")
        return commit

    def files(self, commit: str) -> list[File]:
        """Some mirrors list only a branch. Its files still come from the commit, and must match their hashes."""
        try:
            return self._tree(commit)
        except NotFound:
            if commit != self.newest():
                raise
        return self._tree("main")

    def _tree(self, revision: str) -> list[File]:
        found, query = [], "recursive=true"
        while query:
            with self._get(f"api/models/{self.repo}/tree/{revision}?{query}") as reply:
                found += [self._file(entry) for entry in json.load(reply) if entry["type"] == "file"]
                following = re.search(r'<([^>]+)>;\s*rel="next"', reply.headers.get("Link", ""))
            query = urlsplit(following[1]).query if following else ""  # a mirror's link may name the hub behind it
        return found

    def content(self, commit: str, file: File, start: int) -> Iterator[bytes]:
        """The file from byte `start` on. It ends early if the connection does."""
        with self._get(f"{self.repo}/resolve/{commit}/{quote(file.name)}", start) as reply:
            position = start if reply.status == 206 else 0
            while position < file.size and (piece := reply.read1(min(PIECE, file.size - position))):
                yield piece[max(start - position, 0) :]
                position += len(piece)

    def _file(self, entry: dict[str, Any]) -> File:
        file = File(entry["path"], int(entry["size"]), (entry.get("lfs") or entry)["oid"])
        if "\0" in file.name or {"", ".", ".."} & set(file.name.split("/")):
            raise StepFailed(f"{self.repo} lists {file.name!r}, which would lie outside its folder. Use another model.")
        if file.digest.startswith("*"):  # masked, for those who may not download it
            raise self._gated()
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", file.digest):
            raise ValueError(f"{file.digest!r} is no hash")
        return file

    @contextmanager
    def _get(self, path: str, start: int = 0) -> Iterator[HTTPResponse]:
        headers = {"User-Agent": "lobes"} | ({"Range": f"bytes={start}-"} if start else {})
        request = urllib.request.Request(f"{self.endpoint}/{path}", headers=headers)
        try:
            with self.opener.open(request, timeout=self.timeout) as reply:
                yield reply
        except HTTPError as error:
            with error:
                raise self._refusal(error) from None
        except (OSError, HTTPException) as error:
            raise Interrupted(str(getattr(error, "reason", error))) from None
        except (ValueError, LookupError, TypeError) as error:
            raise Interrupted(f"its answer is not a hub's: {error!r}") from None

    def _refusal(self, error: HTTPError) -> Exception:
        if error.headers.get("X-Error-Code") == "GatedRepo":
            return self._gated()
        if error.code not in (401, 403, 404):
            return Interrupted(f"{error.code} {error.reason}")
        # Without a token the hub does not tell a private repository from one that does not exist.
        remedy = "that the token is valid and may read it" if self.has_token else "set lobes_hf_token if it is private"
        return NotFound(f"{self.endpoint} has no {self.repo} to give ({error.code}). Check the name, and {remedy}.")

    def _gated(self) -> StepFailed:
        remedy = "with the account that the token belongs to" if self.has_token else "and set lobes_hf_token"
        return StepFailed(f"{self.repo} is gated. Accept its terms at {self.endpoint}/{self.repo}, {remedy}.")
