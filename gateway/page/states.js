// From the gateway's reports to what is shown of each host, role and replica. It touches no element.

import { figure, joined } from "./dom.js";

const TASKS = { "/v1/embeddings": "embed", "/v1/rerank": "rerank", "/v1/audio/speech": "tts", "/v1/audio/transcriptions": "stt" };
const TONES = { ok: "good", asleep: "good", loading: "wait", verifying: "wait", draining: "wait", suspect: "wait", stopped: "off" };
const WAKEABLE = ["asleep", "loading", "draining", "verifying"];
const SHEDDING = "It answers 429, since its host is under pressure. Free memory there, and see `lobesctl status --pressure`.";
const RETURN = "Remove its lobes_maintenance and run `lobesctl deploy --apply` to bring it back.";

// Of a peer that does not tell its status: the tone, the state, and the cause with the next step.
const SILENCES = {
  unreachable: ({ name, cause }) => ["bad", "unreachable", `It cannot be reached: ${cause}. Is it on? Run \`lobesctl doctor -l ${name}\`.`],
  wrong_key: () => ["bad", "wrong key", "It refuses this host's key for it. Run `lobesctl deploy --apply`."],
  wrong_origin: ({ name }) => ["bad", "wrong address", `Something else answers there. Check its lobes_origin with \`lobesctl doctor -l ${name}\`.`],
  locked: () => ["good", "up", "This host forwards nothing to it, and so has no key to ask for more. Open its own page."],
  maintenance: () => ["off", "maintenance", RETURN],
};

const percent = (value) => `${Math.round(value)}%`;
const count = (number, what) => number && `${number} ${what}`;

function laneState(backend) {
  const { running, waiting } = backend.metrics ?? { running: backend.in_flight, waiting: 0 };
  const serving = backend.health === "ok";
  const speed = backend.tokens_per_second;
  const state = {
    tone: TONES[backend.health] ?? "bad",
    health: serving ? "ready" : backend.health,
    answers: serving || (backend.on_demand && WAKEABLE.includes(backend.health)),
    cause: backend.reason,
    load: joined(
      serving && `${running} running`,
      count(waiting + backend.waiting, "waiting"),
      serving && speed != null && `${figure(speed)} tokens/s`,
      count(backend.restarts, backend.restarts === 1 ? "restart" : "restarts"),
    ),
  };
  if (serving && backend.shed) return { ...state, tone: "wait", health: "shedding", answers: false, cause: SHEDDING };
  return serving && backend.doubted ? { ...state, tone: "wait", health: "in doubt" } : state;
}

function hostState(host) {
  const { name, origin, status } = host;
  if (!status) {
    const [tone, state, why] = SILENCES[host.state](host);
    const lanes = Object.entries(host.roles).map(([role, ready]) => ({ name: role, tone: ready ? "good" : "bad", health: ready ? "ready" : "not ready" }));
    return { name, origin, tone, state, why, lanes };
  }
  const { memory, pressure, config } = status;
  const refused = config.error && `It refused its last change: ${config.error}`;
  const pressed = pressure.shed && `Its generate lanes answer 429. Free memory, and see \`lobesctl status --pressure -l ${name}\`.`;
  return {
    name,
    origin,
    memory,
    tone: refused ? "bad" : pressed ? "wait" : "good",
    state: refused ? "stale config" : pressed ? "under pressure" : "up",
    why: [refused, pressed].filter(Boolean).join(" "),
    pressure: joined(`swap ${percent(pressure.swap_used_percent)}`, `I/O wait ${percent(pressure.iowait_percent)}`),
    lanes: status.backends.map((backend) => ({ name: backend.lane, ...laneState(backend) })),
  };
}

export const hostStates = ({ status, hosts }) => [{ name: status.host, origin: "", status }, ...hosts].map(hostState);

const backendOf = (status, name) => status?.backends.find((each) => [each.lane, ...each.adapters].includes(name));

// The peer knows its lane best, and this gateway whether its own requests get there.
function replicaState(link, peer) {
  const backend = backendOf(peer?.status, link.role);
  const doctor = `Run \`lobesctl doctor -l ${link.host}\`.`;
  let state = backend && laneState(backend);
  // A peer that is slow to tell its status may still pass the probes, and get requests.
  if (peer && !peer.status && peer.state !== "locked" && !(link.ready && peer.state === "unreachable")) {
    const [tone, health, cause] = SILENCES[peer.state](peer);
    state = { tone, health, cause };
  } else if (link.proxied && link.fault === "other_model") {
    state = { ...state, tone: "wait", health: "other model", answers: link.ready, cause: `${link.reason} Run \`lobesctl deploy --apply\`.` };
  } else if (link.proxied && !link.ready && (!state || state.answers)) {
    const unprobed = link.fault === "unprobed";
    state = { tone: unprobed ? "wait" : "bad", health: unprobed ? "not probed" : "not ready", cause: unprobed ? "" : `${link.reason} ${doctor}` };
  } else if (!state) {
    const ready = link.proxied || peer?.roles[link.role];
    state = ready ? { tone: "good", health: "ready", answers: true } : { tone: "off", health: "unknown" };
    if (ready === false) state = { tone: "bad", health: "not ready", cause: doctor };
  }
  if (state.health === "ready" && link.proxied && link.reason) state = { ...state, tone: "wait", health: "in doubt" };
  // A gateway of the first release gives no reasons for its lanes.
  if (!state.cause && link.reason && ["bad", "wait"].includes(state.tone) && link.fault !== "unprobed") state.cause = `${link.reason} ${doctor}`;
  return { name: link.host, ...state, referral: link.proxied ? null : link.origin };
}

function overall(replicas) {
  const reached = replicas.filter((each) => !each.referral && each.health !== "maintenance");
  const answering = reached.filter((each) => each.answers);
  if (!reached.length) {
    const origin = replicas.find((each) => each.referral)?.referral;
    return { tone: "off", state: origin ? "referral" : "maintenance", why: origin && `This host does not forward it. Dial ${origin}.` };
  }
  const meant = reached.find((each) => each.tone !== "off") ?? reached[0];
  if (!answering.length) return { tone: meant.tone, state: meant.health, reached: true };
  const whole = reached.every((each) => each.tone === "good" || each.tone === "off");
  const best = answering.find((each) => each.health === "ready") ?? answering[0];
  const state = whole || reached.length === 1 ? best.health : `${answering.length} of ${reached.length} ready`;
  return { tone: whole ? "good" : "wait", state, answers: true, reached: true };
}

// Until the key is known, only this is.
function keyless(role) {
  if (role.loaded || role.proxied) {
    return { tone: role.ready ? "good" : "bad", state: role.ready ? "ready" : "not ready", why: role.reason, answers: role.ready, reached: true };
  }
  if (role.hosted_by) return { tone: "off", state: "referral", why: `This host does not forward it. Dial ${role.hosted_by}.` };
  return { tone: "off", state: role.feasible ? "switched off" : "not hosted" };
}

function replicasOf(name, mesh) {
  const own = backendOf(mesh.status, name);
  const links = mesh.status.peers.filter((link) => link.role === name);
  return [
    ...(own ? [{ name: mesh.status.host, ...laneState(own) }] : []),
    ...links.map((link) => replicaState(link, mesh.hosts.find((host) => host.name === link.host))),
    ...(mesh.resting[name]?.peers ?? []).map((peer) => ({ name: peer.host, tone: "off", health: "maintenance", cause: RETURN })),
  ];
}

const facts = (model) => joined(model.runtime, model.context && `${figure(model.context)} tokens`, model.quant, model.tools && "tools");

export function roleStates(roles, mesh) {
  const tasks = new Map(Object.values(roles).map((role) => [role.role, TASKS[role.path] ?? "generate"]));
  for (const backend of mesh?.status.backends ?? []) {
    if (mesh.workers.includes(backend.lane)) continue;
    for (const name of [backend.lane, ...backend.adapters]) tasks.set(name, backend.task);
  }
  for (const link of mesh?.status.peers ?? []) tasks.set(link.role, link.task);
  for (const [name, route] of Object.entries(mesh?.resting ?? {})) tasks.set(name, route.task);

  const allowed = [...tasks].filter(([name]) => mesh?.allowed?.includes(name) ?? true);
  return allowed.map(([name, task]) => {
    const replicas = mesh ? replicasOf(name, mesh) : [];
    const role = Object.hasOwn(roles, name) ? roles[name] : null;
    const state = replicas.length ? overall(replicas) : keyless(role);
    const lane = backendOf(mesh?.status, name)?.lane ?? name;
    const served = role && (state.reached || role.hosted_by) && { ...role, id: role.model };
    const model = mesh && Object.hasOwn(mesh.models, lane) ? mesh.models[lane] : served;
    return {
      name,
      task,
      replicas,
      model: model?.id,
      facts: joined(lane !== name && `an adapter of ${lane}`, !role && task, model && facts(model)),
      seesImages: Boolean(model?.inputs?.includes("image")),
      endpoint: state.reached ? role?.endpoint || location.origin : (role?.hosted_by ?? replicas.find((each) => each.referral)?.referral),
      ...state,
    };
  });
}

// What was last known says nothing of now.
export const unknown = (entry) => ({
  ...entry,
  tone: "off",
  state: "unknown",
  health: "unknown",
  answers: false,
  why: "",
  cause: "",
  load: "",
  memory: null,
  pressure: "",
  lanes: entry.lanes?.map(unknown),
  replicas: entry.replicas?.map(unknown),
});
