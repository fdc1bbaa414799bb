"""The controller's client of a gateway."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec
import requests

from gateway.reports.capabilities import Capability
from gateway.reports.status import Status
from lobesctl.errors import Failure
from lobesctl.planner.network import is_example

T = TypeVar("T")
Fault = Literal["unreachable", "wrong_key", "wrong_origin", "refused"]

TIMEOUT = 5
KEY_VARIABLE = "LOBES_API_KEY"


class Unanswered(Failure):
    def __init__(self, fault: Fault, what: str, remedy: str = "") -> None:
        super().__init__(f"{what} {remedy}".strip())
        self.fault, self.what = fault, what


@dataclass(frozen=True)
class GatewayClient:
    url: str
    key: str | None = field(repr=False)
    host: str | None = None  # its name in the inventory

    @property
    def name(self) -> str:
        return self.host or self.url

    def capabilities(self) -> dict[str, Capability]:
        return self.get("/capabilities", dict[str, Capability])

    def status(self) -> Status:
        status = self.get("/status", Status)
        if self.host not in (None, status.host):
            raise Unanswered("wrong_origin", f"{self.url} is the gateway of {status.host!r}.", self._check_address)
        return status

    def get(self, path: str, kind: type[T]) -> T:
        try:
            with self.request("GET", path) as reply:
                return msgspec.json.decode(reply.content, type=kind)
        except Unanswered as failure:
            if failure.fault != "refused":
                raise
        except (msgspec.DecodeError, UnicodeError):
            pass
        raise Unanswered("wrong_origin", f"{self.url} does not answer as a lobes gateway does.", self._check_address)

    @contextmanager
    def request(
        self, method: str, path: str, headers: Mapping[str, str] = {}, timeout: float = TIMEOUT, **body: Any
    ) -> Iterator[requests.Response]:
        """A reply with the status 200, its body not yet read. `timeout` bounds each silence."""
        if is_example(self.url):
            raise Unanswered("wrong_origin", f"{self.url} is only an example.", "Put your own tailnet in lobes_origin.")
        headers = {**headers, "Authorization": f"Bearer {self.key}"} if self.key else headers
        try:
            with requests.Session() as session:
                session.trust_env = self.url.startswith("https:")  # a web proxy cannot reach a tailnet or loopback
                reply = session.request(
                    method,
                    self.url + path,
                    auth=lambda request: request,  # or .netrc would replace the key
                    headers=headers,
                    timeout=(TIMEOUT, timeout),
                    stream=True,
                    allow_redirects=False,
                    **body,
                )
                with reply:
                    self._check(reply)
                    yield reply
        except requests.RequestException as error:
            remedy = "`lobesctl doctor` says why." if self.host else self._check_address
            raise Unanswered("unreachable", f"{self.url} does not answer ({cause(error)}).", remedy) from None

    @property
    def _check_address(self) -> str:
        return "Check lobes_origin." if self.host else "Check --url."

    def _check(self, reply: requests.Response) -> None:
        if reply.status_code == 401:
            remedy = (
                "`lobesctl keys pull` fetches the deployed keys." if self.host else f"Set {KEY_VARIABLE} to its key."
            )
            raise Unanswered("wrong_key", f"{self.url} {'refuses the key' if self.key else 'asks for a key'}.", remedy)
        if reply.status_code >= 500 and reply.request.method == "GET":  # a tunnel or proxy, with nothing behind it
            raise requests.ConnectionError(f"HTTP {reply.status_code}")
        if reply.status_code != 200:
            said = reply.reason
            with suppress(ValueError, LookupError, TypeError):
                said = reply.json()["error"]["message"]
            raise Unanswered("refused", f"HTTP {reply.status_code}: {said}")


def cause(error: BaseException) -> str:
    """The few words at the bottom of the exceptions that requests wraps in each other."""
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    return getattr(error, "strerror", None) or str(error)
