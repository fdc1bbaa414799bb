// Draws the mesh from /capabilities and /status. Whatever they hold enters the page through textContent alone.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const CHAT = "/v1/chat/completions";

// A lane's health, as the row's tone and its reason.
const HEALTH = {
  ok: ["good", ""],
  loading: ["wait", "The engine is loading its model."],
  verifying: ["wait", "A deploy is trying this lane before it takes requests."],
  draining: ["wait", "It is finishing its open requests and takes no new ones."],
  stopped: ["off", "Stopped on purpose. lobesctl up starts it again."],
  down: ["bad", "The engine does not answer. lobesctl doctor says why."],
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
  const [tone, why] = HEALTH[backend.health] ?? ["bad", ""];
  const { running, waiting } = backend.metrics ?? { running: backend.in_flight };
  return {
    tone,
    why,
    state: backend.health === "ok" ? "ready" : backend.health,
    place: host,
    load: backend.health === "ok" ? joined(`${running} running`, waiting && `${waiting} waiting`) : "",
  };
}

// `status` is null until the key is known, and then only what /capabilities tells is shown.
function roleState(role, status) {
  const backend = status?.backends.find((backend) => backend.lane === role.role);
  const peers = status?.peers.filter((peer) => peer.role === role.role) ?? [];
  const readiness = role.ready ? { tone: "good", state: "ready" } : { tone: "bad", state: "not ready" };
  if (role.hosted_by) {
    const place = peers.map((peer) => peer.host).join(", ") || role.hosted_by;
    if (!role.proxied) return { tone: "off", state: "referral", place, why: `Dial ${role.hosted_by} for this role.` };
    return { ...readiness, place, load: "by proxy", why: peers.flatMap((peer) => peer.reason ?? []).join(" ") };
  }
  if (backend) return laneState(backend, status.host);
  if (role.loaded) return { ...readiness, place: "this host" };
  return { tone: "off", state: role.feasible ? "switched off" : "not hosted" };
}

function describe(roles, status) {
  const described = Object.values(roles).map((role) => {
    const endpoint = role.endpoint || role.hosted_by;
    const context = role.context && `${role.context.toLocaleString("en")} tokens`;
    return {
      name: role.role,
      model: role.model,
      facts: joined(role.runtime, context, role.quant, role.tools && "tools"),
      snippet: endpoint ? curl(role.role, role.path, endpoint) : "",
      ...roleState(role, status),
    };
  });
  const withoutRole = status?.backends.filter((backend) => !Object.hasOwn(roles, backend.lane)) ?? [];
  return described.concat(
    withoutRole.map((backend) => ({
      name: backend.lane,
      model: backend.served_name,
      facts: "a lane without a role",
      snippet: curl(backend.lane, CHAT, location.origin),
      ...laneState(backend, status.host),
    })),
  );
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
  const replies = await Promise.all([get("capabilities"), get("status", key)]).catch(() => null);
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
    status?.pressure.shed && "This host is under memory pressure: its generate lanes answer 429 until that passes.",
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
