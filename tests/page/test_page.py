"""The page, in a real Chromium, served by real gateways."""

import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from contract.state import Trouble
from sidecars.tts import formats
from tests.support.mesh import Host, Mesh
from tests.support.sound import sentence

MARKUP = "<script>document.title='run'</script><img src=x>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def running_mesh(tmp_path_factory):
    lanes = ["cortex", "embedder", "reranker", "stt", "tts", "it's", "bge"]
    bge, sorter = {"bge": {"model": "acme/bge", "task": "embed"}}, {"sorter": {"model": "acme/sort", "task": "rerank"}}
    spark = Host("spark", "spark-lobe", lanes, lobes_proxy=True, lobes_lanes={"cortex": {"served_name": MARKUP}} | bge)
    thor = Host(
        "thor", "thor-worker", ["worker", *bge, *sorter], card="thor", lobes_api_key="sesame", lobes_lanes=bge | sorter
    )
    with Mesh(tmp_path_factory.mktemp("page"), spark, thor) as mesh:
        yield mesh


@pytest.fixture
def mesh(running_mesh):
    running_mesh.reset()
    return running_mesh


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "These tests need Chromium on PATH: apt install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or on anything that the page's own policy blocks."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, errors = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    context.close()
    assert errors == []


def cell(page, role, field):
    return page.locator(f'[data-role="{role}"] .{field}')


def test_it_follows_a_lane_down_and_up_again(mesh, page):
    page.goto(mesh["spark"].origin)
    expect(page.locator("#summary")).to_have_text("9 of 9 ready")
    mesh["spark"]["embedder"].stop()
    expect(cell(page, "embedder", "state")).to_have_text("down")
    expect(cell(page, "embedder", "why")).to_contain_text("does not answer")
    expect(page.locator("#summary")).to_have_text("8 of 9 ready")
    mesh["spark"]["embedder"].reset()
    expect(cell(page, "embedder", "state")).to_have_text("ready")
    expect(cell(page, "embedder", "why")).to_be_hidden()


def test_it_shows_a_failing_and_a_crashed_lane_with_the_gateways_reason(mesh, page):
    spark = mesh["spark"]
    page.goto(spark.origin)
    spark["embedder"].engine.broken = True
    spark.post("/v1/embeddings", {"input": "a"})
    spark.state(instances={"tts": spark.instance("tts")}, troubles={"tts": Trouble(crashed=True, reason="it exited")})
    for lane, state, why in (("embedder", "failing", "told to fail"), ("tts", "crashed", "it exited")):
        expect(cell(page, lane, "state")).to_have_text(state)
        expect(cell(page, lane, "why")).to_contain_text(why)
    expect(page.locator("#summary")).to_have_text("7 of 9 ready")


def test_a_named_lane_is_ready_while_any_replica_is(mesh, page):
    page.goto(mesh["spark"].origin)
    expect(cell(page, "sorter", "where")).to_have_text("thorby proxy")
    mesh["spark"]["bge"].stop()
    expect(cell(page, "bge", "why")).to_contain_text("Its lane on spark is down.")
    expect(cell(page, "bge", "state")).to_have_text("ready")
    mesh["thor"]["bge"].stop()
    expect(cell(page, "bge", "state")).to_have_text("down")


def test_it_says_where_each_role_lives_and_why_a_peer_is_not_ready(mesh, page):
    page.goto(mesh["spark"].origin)
    expect(cell(page, "cortex", "place")).to_have_text("spark")
    expect(cell(page, "worker", "where")).to_have_text("thorby proxy")
    expect(cell(page, "muse", "state")).to_have_text("not hosted")
    mesh["spark"]["cortex"].engine.running += 3
    expect(cell(page, "cortex", "load")).to_have_text("3 running")
    mesh["spark"]["cortex"].engine.running -= 3
    mesh["thor"].stop()
    expect(cell(page, "worker", "why")).to_contain_text("thor cannot be reached")
    mesh["spark"].stop()
    expect(page.get_by_role("alert")).to_contain_text("last known state")


def test_a_model_named_like_markup_is_shown_as_text(mesh, page):
    for host in mesh:  # thor has the name from its peer's entry
        page.goto(host.origin)
        expect(cell(page, "cortex", "model")).to_have_text(MARKUP)
        expect(page.locator("main script, main img")).to_have_count(0)


def test_it_asks_for_the_key_and_keeps_it_for_the_tab(mesh, page):
    page.goto(mesh["thor"].origin)
    expect(cell(page, "cortex", "state")).to_have_text("referral")
    expect(page.locator("#figures")).to_be_hidden()
    page.get_by_label("API key").fill("ключ")
    page.keyboard.press("Enter")
    expect(page.locator("#unlock-hint")).to_contain_text("That key was refused")
    page.get_by_label("API key").fill(" sesame ")
    page.get_by_role("button", name="Unlock").click()
    expect(page.locator("#figures")).to_be_visible()
    page.reload()
    expect(page.locator("#host")).to_have_text("thor")
    expect(cell(page, "worker", "snippet")).to_contain_text("Bearer $LOBES_API_KEY")
    assert "sesame" not in page.content() + page.url


def test_each_copied_snippet_works_in_a_shell(mesh, page, tmp_path):
    page.goto(mesh["spark"].origin)
    answers = {"tts": "", "stt": "spark/stt", "cortex": "spark/cortex", "worker": "thor/worker", "it's": "spark/it's"}
    answers |= {"embedder": '"embedding"', "bge": "acme/bge", "reranker": "relevance_score", "sorter": "acme/sort"}
    for role, answer in answers.items():
        cell(page, role, "name").click()
        cell(page, role, "snippet").get_by_role("button").click()
        copied = page.evaluate("navigator.clipboard.readText()")
        done = subprocess.run(["sh", "-c", f"{copied.strip()} --fail"], cwd=tmp_path, capture_output=True, check=True)
        assert answer.encode() in done.stdout
    assert (tmp_path / "hello.wav").read_bytes().startswith(b"RIFF")


def test_it_fits_a_phone_and_follows_dark_mode(mesh, page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(mesh["spark"].origin)
    cell(page, "cortex", "name").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 22)")


@pytest.mark.parametrize("form", ["wav", "mp3", "opus", "flac"])
def test_a_browser_plays_streamed_speech_to_its_end(browser, form):
    pipe = formats.Pipe()
    with formats.encoder(pipe, formats.Sound(formats.FORMATS[form], 24000, 1)) as encoder:
        encoder.write(sentence(24000)[:24000])
        encoder.flush()
    play = """async bytes => {
        const data = new Uint8Array(bytes), audio = new Audio(URL.createObjectURL(new Blob([data])));
        audio.muted = true;
        await new Promise((done, fail) => { audio.onended = done; audio.play().catch(fail); });
        const decoded = await new OfflineAudioContext(1, 1, 24000).decodeAudioData(data.buffer);
        return [audio.currentTime, decoded.duration];
    }"""
    with browser.new_page() as page:
        assert page.evaluate(play, list(pipe.take())) == pytest.approx([1, 1], abs=0.15)
