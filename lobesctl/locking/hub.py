"""A repository on the Hugging Face hub. Its files are streamed, so that a GGUF is read no further than its header."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from lobesctl.errors import Failure
from lobesctl.locking.files import Files, Unreachable

TIMEOUT = 20.0  # seconds of silence
TOKEN = "set lobes_hf_token or HF_TOKEN"


def on_hub(repo: str, revision: str | None, token: str | None) -> Files:
    headers = build_hf_headers(token=token)
    with _explained(repo):
        newest = HfApi().model_info(repo, revision="main", timeout=TIMEOUT, token=token).sha
        commit = revision or newest
        # Some mirrors list only a branch.
        sizes = dict(_listed(f"{repo}/tree/{'main' if commit == newest else commit}", headers))

    @contextmanager
    def opened(name: str) -> Iterator[BinaryIO]:
        url = hf_hub_url(repo, name, revision=commit)
        with _explained(repo), get_session().stream("GET", url, headers=headers, timeout=TIMEOUT) as response:
            hf_raise_for_status(response)
            yield io.BufferedReader(_Stream(response.iter_bytes()))

    return Files(name=repo, revision=commit, sizes=sizes, open=opened)


def _listed(tree: str, headers: dict[str, str]) -> Iterator[tuple[str, int]]:
    """The library's own listing takes no timeout."""
    url: str | None = f"{constants.ENDPOINT}/api/models/{tree}?recursive=true"
    while url:
        response = get_session().get(url, headers=headers, timeout=TIMEOUT)
        hf_raise_for_status(response)
        yield from ((entry["path"], entry["size"]) for entry in response.json() if entry["type"] == "file")
        url = response.links.get("next", {}).get("url")


class _Stream(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        piece, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(piece)] = piece
        return len(piece)


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    hub = constants.ENDPOINT
    try:
        yield
    except errors.GatedRepoError:
        raise Failure(f"{repo} is gated. Accept its terms at {hub}/{repo}, and {TOKEN}.") from None
    except errors.RepositoryNotFoundError:
        raise Failure(f"{hub} has no model {repo}. Check its spelling; if it is private, {TOKEN}.") from None
    except errors.RevisionNotFoundError:
        raise Failure(f"{repo} no longer has its locked revision. Run `lobesctl lock --upgrade`.") from None
    except errors.HFValidationError:
        raise Failure(f"'{repo}' is neither a hub id, as in OWNER/NAME, nor a path on this machine.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Try again later" if status == 429 or status >= 500 else "Check its spelling, and the token"
        raise Failure(f"{hub} answered {status} for {repo}. {remedy}.") from None
    # A SOCKS proxy needs a package that the hub's client does not bring.
    except (OSError, ValueError, KeyError, ImportError, errors.HTTPError) as error:  # type: ignore[attr-defined]
        cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else str(error).rstrip(".") or type(error).__name__
        remedy = "Check this machine's network, proxy and HF_ENDPOINT"
        raise Unreachable(f"{hub} cannot be reached for {repo}: {cause}. {remedy}.") from None
