"""What the gateway answers itself, and what it logs."""

import hashlib
from contextlib import closing
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lobes_contract import __version__
from tests.support.mesh import CHAT, Host, chat_body, eventually

CORTEX, SENSES = "sakamakismile/Qwen3.6-27B-Text-NVFP4-MTP", "coolthor/gemma-4-12B-it-NVFP4A16"
EMBEDDER, RERANKER = "Qwen/Qwen3-Embedding-0.6B", "Qwen/Qwen3-Reranker-0.6B"


def hosts():
    lanes, keys = ["cortex", "senses", "embedder", "reranker", "stt", "tts"], {"ana": "ana-key"}
    ui = {"list_models": "chat", "aliases": {"GPT": "cortex"}}
    return (
        Host("box", "machine-as-brain", lanes, lobes_audio=True, lobes_api_key="sesame", lobes_client_keys=keys),
        Host("ui", "gateway-only", ["mac"], gateway=ui, lobes_proxy=True, lobes_lanes={"mac": {"model": "llama3"}}),
    )


def samples(host):
    families = text_string_to_metric_families(host.get("/metrics").body.decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_health_is_liveness_only(box):
    box["cortex"].stop()
    assert box.get("/health").json == {"status": "ok", "version": __version__}
    assert box.call("HEAD", "/health").status == 200


@pytest.mark.parametrize(
    ("headers", "endpoint"),
    [
        ({"Host": "spark.test:9000"}, "http://spark.test:9000"),
        ({"Host": "[fd7a::1]:8000"}, "http://[fd7a::1]:8000"),
        ({"Host": "ai.test", "X-Forwarded-Proto": "https"}, "https://ai.test"),
        ({"Host": "ai.test", "X-Forwarded-Proto": "javascript"}, "http://ai.test"),
        ({"Host": "evil.test/<script>"}, None),
    ],
)
def test_the_endpoint_is_the_origin_dialled(box, headers, endpoint):
    assert box.get("/capabilities", headers=headers).json["cortex"]["endpoint"] == (endpoint or box.origin)


def test_ready_follows_the_probe(box):
    box["senses"].engine.healthy = False
    eventually(lambda: not box.role("senses")["ready"])
    assert box.role("senses")["loaded"]
    assert box.backends()["senses"]["health"] == "down"
    assert not {SENSES, "senses"} & set(box.listed())
    box["senses"].engine.healthy = True
    eventually(lambda: box.role("senses")["ready"])


def test_an_adopted_server_without_a_health_route_is_probed_by_its_models(box):
    lane, before = box["senses"], box["senses"].probes["/v1/models"]
    lane.missing = ("/health",)
    eventually(lambda: lane.probes["/v1/models"] > before + 1)
    assert box.role("senses")["ready"]
    lane.missing = ("/health", "/v1/models")
    eventually(lambda: not box.role("senses")["ready"])


def test_models_are_served_ids_then_roles_and_no_speech(box):
    assert box.listed() == [CORTEX, SENSES, EMBEDDER, RERANKER, "cortex", "senses", "embedder", "reranker"]
    entry = box.get("/v1/models/senses").json
    assert entry.pop("created") == datetime.fromisoformat(entry.pop("created_at")).timestamp()
    assert (entry.pop("type"), entry.pop("display_name")) == ("model", "senses")
    assert (entry.pop("task"), entry.pop("tools"), entry.pop("inputs")) == ("generate", True, ["text", "image"])
    assert entry == {"id": "senses", "object": "model", "owned_by": "lobes", "max_model_len": 32768, "root": SENSES}
    assert box.get(f"/v1/models/{CORTEX}").json["id"] == CORTEX
    assert box.get(f"/v1/models/{CORTEX.replace('/', '%2F')}").json["id"] == CORTEX
    assert box.get("/v1/models/muse").code == (404, "model_not_found")


def test_a_chat_ui_is_shown_generate_roles_named_lanes_and_aliases(mesh):
    assert mesh["ui"].listed() == ["cortex", "senses", "mac", "GPT"]
    assert mesh["ui"].chat("mac").speaker == "ui/mac"


def test_supported_models_are_flagged(mesh, box):
    body = box.get("/v1/models/supported").json
    models = {entry.pop("id"): entry for entry in body["data"]}
    assert (body["object"], body["default_model"]) == ("lobes.supported_models", CORTEX)
    assert models[CORTEX] == {"task": "generate", "loaded": True, "default": True}
    assert models["Qwen/Qwen3-Embedding-4B"] == {"task": "embed", "loaded": False, "default": False}
    by_proxy = next(entry for entry in mesh["ui"].get("/v1/models/supported").json["data"] if entry["id"] == CORTEX)
    assert (by_proxy["loaded"], by_proxy["default"]) == (False, True)


def test_status_shows_load_and_the_loaded_config(box):
    box["cortex"].engine.ttft = 600
    caller = box.open("POST", CHAT, chat_body("cortex"))
    eventually(lambda: box.get("/status").json["busy"] == {"running": 1, "waiting": 0})
    eventually(lambda: box.backends()["cortex"]["tokens_per_second"] is not None)
    status = box.get("/status").json
    assert (status["object"], status["host"], status["default_model"]) == ("lobes.fleet_status", "box", CORTEX)
    assert status["backends"][0] == {
        **{"name": "primary", "lane": "cortex", "task": "generate", "served_name": CORTEX, "health": "ok"},
        **{"runtime": "vllm", "context": 131072, "models": None},
        **{"mark": None, "in_flight": 1, "metrics": {"running": 1, "waiting": 0, "kv_cache_usage": 0.25}},
        **{"adapters": [], "reason": None, "restarts": 0, "doubted": False, "shed": False},
        **{"on_demand": False, "crowded": False, "waiting": 0, "idle_seconds": None, "tokens_per_second": 0},
    }
    assert list(status["pressure"]) == ["mode", "shed", "swap_used_percent", "iowait_percent"]
    digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in box.config.iterdir()}
    assert status["config"] == {"files": digests, "error": None}
    assert samples(box)["lobes_requests_in_flight", "cortex", "host", "local"] == 1
    caller.close()
    eventually(lambda: samples(box)["lobes_requests_in_flight", "cortex", "host", "local"] == 0)
    assert samples(box)["lobes_requests_total", "client", "cortex", "host", "hung_up", "local"] == 1


def test_a_request_to_a_peer_is_in_flight_until_its_caller_hangs_up(mesh, box):
    def in_flight():
        return samples(mesh["ui"]).get(("lobes_requests_in_flight", "none", "peer", "senses"))

    box["senses"].engine.ttft = 600
    with closing(mesh["ui"].open("POST", CHAT, chat_body("senses"))):
        eventually(lambda: in_flight() == 1)
    eventually(lambda: in_flight() == 0)


def test_no_report_holds_a_lanes_address(box):
    for path in ("/capabilities", "/status", "/v1/models", "/v1/models/supported"):
        body = box.get(path).body.decode()
        assert not [lane for lane in box.lanes.values() if f":{lane.port}" in body.replace('":', "")]


def test_metrics_count_by_role_outcome_place_and_key_name_and_hold_no_callers_text(mesh, box):
    ana = {"keyed": False, "headers": {"x-api-key": "ana-key"}}
    box.chat("my-secret-model", **ana)
    box.chat("muse", **ana)
    mesh["ui"].chat("senses")
    eventually(lambda: ("lobes_requests_total", "client", "none", "ok", "peer", "senses") in samples(mesh["ui"]))
    counted = samples(box)
    for name in ("requests_total", "request_duration_seconds_count", "time_to_first_byte_seconds_count"):
        assert counted[f"lobes_{name}", "ana", "client", "cortex", "local", "ok"] == 1
    assert counted["lobes_requests_total", "ana", "client", "none", "none", "role_infeasible"] == 1
    assert "secret" not in str(counted)


@pytest.mark.parametrize(
    "path", ["/invocations", "/score", "/v1/responses/compact", "/v1/chat/completions/batch", "/page/../app.py"]
)
def test_any_other_path_is_a_json_404(box, path):
    assert box.post(path, chat_body("cortex")).code == (404, "not_found")
    assert not any(lane.seen for lane in box.lanes.values())


def test_the_wrong_method_is_405(box):
    reply = box.get(CHAT)
    assert (reply.code, reply.headers["Allow"]) == ((405, "method_not_allowed"), "POST")
    assert reply.json["error"]["type"] == "method_not_allowed"


@pytest.mark.parametrize(("path", "kind"), [("/", "text/html"), ("/page/page.js", "text/javascript")])
def test_the_page_needs_no_key_and_runs_only_its_own_code(box, path, kind):
    reply = box.get(path, keyed=False)
    assert (reply.status, reply.headers.get_content_type()) == (200, kind)
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")


def test_a_request_has_one_id_in_its_reply_at_the_lane_and_in_both_logs(mesh, box):
    reply = mesh["ui"].post(CHAT + "?key=hidden", chat_body("cortex", "my prompt"), headers={"X-Request-Id": "job-7"})
    assert reply.headers.get_all("X-Request-Id") == ["job-7"]
    assert box["cortex"].seen[-1].headers["X-Request-Id"] == "job-7"
    for host in mesh:
        log = eventually(lambda host=host: "id=job-7" in (text := host.log.read_text()) and text)
        [line] = [line for line in log.splitlines() if "job-7" in line]
        assert " 200 ok " in line and "role=cortex" in line
        assert not [secret for secret in ("my prompt", "sesame", "hidden") if secret in log]


@pytest.mark.parametrize("given", ["two words", "x" * 200, "é"])
def test_an_odd_request_id_is_replaced(box, given):
    reply = box.get("/nowhere", headers={"X-Request-Id": given})
    assert len(bytes.fromhex(reply.headers["X-Request-Id"])) == 12


def test_capabilities_give_the_reason_of_status_with_the_key_and_only_the_state_without(mesh, box):
    assert "reason" not in box.role("cortex")
    box["cortex"].stop()
    eventually(lambda: "refused" in str(mesh["ui"].link("cortex", "box")["reason"]))
    assert box.role("cortex")["reason"] == box.backends()["cortex"]["reason"]
    assert mesh["ui"].role("cortex")["reason"] == mesh["ui"].link("cortex", "box")["reason"]
    keyless = box.get("/capabilities", keyed=False).json["cortex"]
    assert keyless["reason"] == "Its state is down. Send an API key to see why."
