// Asks the gateway every few seconds, and draws the hosts and the roles.

import { $, element, fill, fromTemplate, joined, reconcile, setText } from "./dom.js";
import { get, key } from "./gateway.js";
import { snippet } from "./snippets.js";
import { hostStates, roleStates, unknown } from "./states.js";
import { trial } from "./trials.js";
import { refreshUsage } from "./usage.js";

const REFRESH_MS = 2000;
const SILENT = "The gateway does not answer, so the state of the mesh is unknown. Run `lobesctl doctor`.";
const NOWHERE = "No host serves this role. lobesctl plan shows what each one runs.";

let shown = { hosts: [], roles: [], keyed: false };
let latestRefresh = 0;
let timer;

function drawHost(card, host) {
  const { memory } = host;
  fill(card, { name: host.name, state: host.state, why: host.why, pressure: host.pressure });
  fill(card, { memory: memory && `${memory.used_gib} of ${memory.total_gib} GiB of memory` });
  if (/^https?:/.test(host.origin)) $("a", card).href = host.origin;
  Object.assign($("meter", card), { hidden: !memory, max: memory?.total_gib ?? 1, value: memory?.used_gib ?? 0 });
  reconcile($(".lanes", card), host.lanes, () => element("li"), (item, lane) => {
    setText(item, ["ready", "unknown"].includes(lane.health) ? lane.name : `${lane.name}: ${lane.health}`);
  });
}

function createRole(role) {
  const row = fromTemplate("role");
  const button = $(".snippet button", row);
  button.addEventListener("click", () => {
    // navigator.clipboard is missing on plain HTTP, which is how a tailnet serves this page.
    getSelection().selectAllChildren($("pre", row));
    if (document.execCommand("copy")) button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), REFRESH_MS);
  });
  $(".try", row).append(trial(role));
  return row;
}

function drawRole(row, role) {
  fill(row, { name: role.name, model: role.model, facts: role.facts, state: role.state, why: role.why });
  reconcile($(".replicas", row), role.replicas, () => fromTemplate("replica"), (line, replica) => {
    const load = joined(replica.load, replica.referral && role.reached && "not forwarded to");
    fill(line, { place: replica.name, health: replica.health, load, cause: replica.cause });
  });
  setText($("pre", row), role.endpoint ? snippet(role, shown.keyed) : NOWHERE);
  $(".snippet button", row).hidden = !role.endpoint;
  $(".try", row).hidden = !role.reached;
  if (role.task !== "generate") return;
  $(".image", row).hidden = !role.seesImages;
  $(".talk", row).hidden = !["stt", "tts"].every((name) => shown.roles.find((each) => each.name === name)?.reached);
}

function draw({ hosts, roles }) {
  reconcile($("#hosts"), hosts, () => fromTemplate("host-card"), drawHost);
  reconcile($("#roles"), roles, createRole, drawRole);
}

function summary({ hosts, roles }) {
  const served = roles.filter((role) => role.reached && role.tone !== "off");
  const failing = (entries) => entries.filter((entry) => entry.tone === "bad").length;
  const [lost, down] = [failing(hosts), failing(roles.flatMap((role) => role.replicas))];
  return joined(
    `${served.filter((role) => role.answers).length} of ${served.length} ready`,
    down && `${down} ${down === 1 ? "replica" : "replicas"} down`,
    lost && `${lost} ${lost === 1 ? "host needs" : "hosts need"} attention`,
  );
}

function drawKey(mesh) {
  $("#unlock").hidden = Boolean(mesh);
  const lead = key() ? "That key was refused." : "The hosts, the load and the trials need a key.";
  setText($("#unlock-hint"), `${lead} lobesctl keys show prints one. It is kept in this tab only.`);
  if (!mesh) return;
  document.title = `lobes · ${mesh.status.host}`;
  setText($("#host"), mesh.status.host);
}

async function refresh() {
  clearTimeout(timer);
  const thisRefresh = ++latestRefresh;
  const replies = await Promise.all([get("capabilities"), get("page/mesh.json")]).catch((fault) => fault);
  if (thisRefresh !== latestRefresh) return;
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);

  $("#alert").hidden = Array.isArray(replies);
  if (!Array.isArray(replies)) {
    setText($("#summary"), "No answer");
    setText($("#alert"), replies.told ? replies.message : SILENT);
    draw({ hosts: shown.hosts.map(unknown), roles: shown.roles.map(unknown) });
    return;
  }
  const [roles, mesh] = replies;
  shown = { hosts: mesh ? hostStates(mesh) : [], roles: roleStates(roles ?? {}, mesh), keyed: Boolean(key()) || !mesh };
  drawKey(mesh);
  draw(shown);
  setText($("#summary"), summary(shown));
  refreshUsage(Boolean(mesh));
}

$("#unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.apiKey = $("#key").value.trim();
  event.target.reset();
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
