// Draws the mesh from /capabilities and /status. Whatever they hold enters the page through textContent alone.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const CHAT = "/v1/chat/completions";
const PATHS = { generate: CHAT, embed: "/v1/embeddings", rerank: "/v1/rerank" };

// The tone of a lane's health. Any other is "bad".
const TONES = {
  ok: "good",
  asleep: "good",
  loading: "wait",
  verifying: "wait",
  draining: "wait",
  suspect: "wait",
  stopped: "off",
};

const BODIES = {
  [CHAT]: { messages: [{ role: "user", content: "Hello" }] },
  "/v1/embeddings": { input: "Hello" },
  "/v1/rerank": { query: "fruit", documents: ["hammer", "pear"] },
  "/v1/audio/speech": { input: "Hello" },
};

const $ = (selector, root = document) => root.querySelector(selector);
const shellQuote = (word) => `'${word.replaceAll("'", "'\\''")}'`;
const percent = (value) => (value == null ? "–" : `${Math.round(value)}%`);
const joined = (...parts) => parts.filter(Boolean).join(" · ");

const rows = new Map();
let needsKey = false;
let latestRefresh = 0;
let timer;

function curl(name, path, endpoint) {
  const lines = [`curl ${shellQuote(endpoint + path)}`];
  if (needsKey) lines.push('-H "Authorization: Bearer $LOBES_API_KEY"');
  if (path in BODIES) {
    const body = JSON.stringify({ model: name, ...BODIES[path] });
    lines.push("-H 'Content-Type: application/json'", `-d ${shellQuote(body)}`);
  } else {
    lines.push("-F file=@hello.wav");
  }
  if (path === "/v1/audio/speech") lines.push("-o hello.wav");
  return lines.join(" \\\n  ");
}

function laneState(backend, host) {
  const { running, waiting } = backend.metrics ?? { running: backend.in_flight };
  const held = backend.waiting ? `${backend.waiting} waiting` : "";
  return {
    tone: TONES[backend.health] ?? "bad",
    why: backend.reason ?? "",
    state: backend.health === "ok" ? "ready" : backend.health,
    place: host,
    load: backend.health === "ok" ? joined(`${running} running`, waiting && `${waiting} waiting`) : held,
  };
}

const readiness = (ready) => (ready ? { tone: "good", state: "ready" } : { tone: "bad", state: "not ready" });
const referral = (place, origin) => ({ tone: "off", state: "referral", place, why: `Dial ${origin} for it.` });

// Of a role, lane or adapter, by the rule of /capabilities: it is ready if its own lane or any replica is.
function stateOf(backend, peers, host) {
  const replicas = peers.filter((peer) => peer.proxied);
  const ready = replicas.some((peer) => peer.ready);
  const hosts = peers.map((peer) => peer.host).join(", ");
  if (backend && (backend.health === "ok" || !ready)) return laneState(backend, host);
  if (!replicas.length) return referral(hosts, peers[0].origin);
  const own = backend && `Its lane on ${host} is ${backend.health}. ${backend.reason ?? ""}`;
  const why = [own, ...replicas.map((peer) => peer.reason)].filter(Boolean).join(" ");
  return { ...readiness(ready), place: hosts, load: "by proxy", why };
}

// Until the key is known there is no /status, and only this is shown.
function capabilityState(role) {
  if (role.proxied) return { ...readiness(role.ready), place: role.hosted_by, load: "by proxy", why: role.reason };
  if (role.hosted_by) return referral(role.hosted_by, role.hosted_by);
  if (role.loaded) return { ...readiness(role.ready), place: "this host", why: role.reason };
  return { tone: "off", state: role.feasible ? "switched off" : "not hosted" };
}

// By each name that /status knows: the lane of this host that answers to it, and the peers that do.
function servers(status) {
  const found = new Map();
  const of = (name) => found.get(name) ?? found.set(name, { peers: [] }).get(name);
  for (const backend of status?.backends ?? []) {
    for (const name of [backend.lane, ...backend.adapters]) of(name).backend = backend;
  }
  for (const peer of status?.peers ?? []) of(peer.role).peers.push(peer);
  return found;
}

function describe(roles, status) {
  const found = servers(status);
  const described = Object.values(roles).map((role) => {
    const endpoint = role.endpoint || role.hosted_by;
    const context = role.context && `${role.context.toLocaleString("en")} tokens`;
    const { backend, peers } = found.get(role.role) ?? {};
    return {
      name: role.role,
      model: role.model,
      facts: joined(role.runtime, context, role.quant, role.tools && "tools"),
      snippet: endpoint ? curl(role.role, role.path, endpoint) : "",
      ...(peers ? stateOf(backend, peers, status.host) : capabilityState(role)),
    };
  });
  for (const [name, { backend, peers }] of found) {
    if (Object.hasOwn(roles, name)) continue;
    const { task } = backend ?? peers[0];
    described.push({
      name,
      model: backend?.served_name,
      facts: joined(backend && backend.lane !== name ? `an adapter of ${backend.lane}` : "no role", task),
      snippet: curl(name, PATHS[task] ?? CHAT, backend || peers[0].proxied ? location.origin : peers[0].origin),
      ...stateOf(backend, peers, status.host),
    });
  }
  return described;
}

// Unchanged text is left alone, so that a selection outlives a refresh.
function setText(element, text = "") {
  if (element.textContent !== String(text)) element.textContent = text;
}

function addRow(name) {
  const row = $("#role").content.firstElementChild.cloneNode(true);
  const button = $("button", row);
  row.dataset.role = name;
  button.addEventListener("click", () => {
    // navigator.clipboard is missing on plain HTTP, which is how a tailnet serves this page.
    getSelection().selectAllChildren($("pre", row));
    if (document.execCommand("copy")) button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), REFRESH_MS);
  });
  $("#roles").append(row);
  rows.set(name, row);
  return row;
}

function drawRows(described) {
  for (const entry of described) {
    const row = rows.get(entry.name) ?? addRow(entry.name);
    row.dataset.tone = entry.tone;
    for (const field of ["name", "model", "facts", "place", "load", "state", "why"]) {
      setText($(`.${field}`, row), entry[field]);
    }
    setText($("pre", row), entry.snippet || "No host serves this role. lobesctl plan shows what each one runs.");
    $("button", row).hidden = !entry.snippet;
  }
  for (const [name, row] of rows) {
    if (!described.some((entry) => entry.name === name)) {
      row.remove();
      rows.delete(name);
    }
  }
  const served = described.filter((entry) => entry.tone !== "off");
  setText($("#summary"), `${served.filter((entry) => entry.tone === "good").length} of ${served.length} ready`);
}

function drawStatus(status) {
  $("#figures").hidden = !status;
  $("#unlock").hidden = Boolean(status);
  if (!status) {
    const lead = sessionStorage.apiKey ? "That key was refused." : "Load, and why a role is not ready, need a key.";
    setText($("#unlock-hint"), `${lead} lobesctl keys show prints one. It is kept in this tab only.`);
    return;
  }
  document.title = `lobes · ${status.host}`;
  setText($("#host"), status.host);
  setText($("#running"), status.busy.running);
  setText($("#waiting"), status.busy.waiting);
  setText($("#swap"), percent(status.pressure.swap_used_percent));
  setText($("#iowait"), percent(status.pressure.iowait_percent));
}

function drawAlert(...sentences) {
  const text = sentences.filter(Boolean).join(" ");
  setText($("#alert"), text);
  $("#alert").hidden = !text;
}

async function get(path, key) {
  // A header holds only Latin-1, and fetch throws on more. No key is made of anything else.
  const headers = key ? { Authorization: `Bearer ${key.replace(/[^ -~]/g, "?")}` } : {};
  const reply = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 401) return null;
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return reply.json();
}

async function refresh() {
  clearTimeout(timer);
  const thisRefresh = ++latestRefresh;
  const key = sessionStorage.apiKey;
  const replies = await Promise.all([get("capabilities", key), get("status", key)]).catch(() => null);
  if (thisRefresh !== latestRefresh) return;
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);

  document.body.classList.toggle("stale", !replies);
  if (!replies) {
    setText($("#summary"), "No answer");
    drawAlert("The gateway does not answer, so this is its last known state. lobesctl doctor says why.");
    return;
  }
  const [roles, status] = replies;
  needsKey = Boolean(key) || !status;
  drawStatus(status);
  drawRows(describe(roles, status));
  drawAlert(
    status?.pressure.shed && "This host is under memory pressure: its generate lanes leave requests to replicas, or answer 429.",
    status?.config.error && `The last change of configuration was refused: ${status.config.error}`,
  );
}

$("#unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.apiKey = $("#key").value.trim();
  event.target.reset();
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
