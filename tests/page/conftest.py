"""A real Chromium, whose microphone plays a recorded sentence, and three real gateways."""

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.mesh import Host, Mesh
from tests.support.page import FOREIGN, INSECURE, KEY, MARKUP, Page
from tests.support.sound import record, sentence, silence
from tests.support.talk import with_sidecars

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def running_mesh(tmp_path_factory):
    """spark forwards all and asks for no key. thor forwards nothing. door runs no lane."""
    lanes = ["cortex", "senses", "embedder", "reranker", "stt", "tts", "it's", "bge"]
    bge, sorter = {"bge": {"model": "acme/bge", "task": "embed"}}, {"sorter": {"model": "acme/sort", "task": "rerank"}}
    spark = Host(
        "spark", "machine-as-brain", lanes, lobes_proxy=True, lobes_lanes={"cortex": {"served_name": MARKUP}} | bge
    )
    thor = Host(
        "thor", "thor-worker", ["worker", *bge, *sorter], "thor", lobes_api_key="sesame", lobes_lanes=bge | sorter
    )
    thor.vars["lobes_lanes"] |= {name: {"enabled": False} for name in ("embedder", "reranker")}
    guest = {"guest": {"key": "guest-key", "lanes": ["bge"]}}
    door = Host("door", "gateway-only", card="cpu", lobes_proxy=True, lobes_api_key=KEY, lobes_client_keys=guest)
    with Mesh(tmp_path_factory.mktemp("page"), with_sidecars(spark), thor, door) as mesh:
        yield mesh


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = needs.program("chromium", "chromium-browser", "google-chrome")
    speech = tmp_path_factory.mktemp("microphone") / "speech.wav"
    speech.write_bytes(record(np.concatenate([silence(1), sentence(), silence(4)]), 16000))
    options = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={speech}"]
    options += [
        "--use-fake-ui-for-media-stream",
        f"--host-resolver-rules=MAP {INSECURE} 127.0.0.1, MAP {FOREIGN} 127.0.0.1",
        "--no-proxy-server",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, *options])


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or on anything that the page's own policy blocks."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    tab, errors = context.new_page(), []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield Page(tab)
    context.close()
    assert errors == []
