// Requests to the gateway that served the page.

const TIMEOUT_MS = 8000;

// A header holds only Latin-1, and fetch throws on more. No key is made of anything else.
export const key = () => sessionStorage.apiKey?.replace(/[^ -~]/g, "?");
const authorization = () => (key() ? { Authorization: `Bearer ${key()}` } : {});

// Null if it needs another key.
export async function get(path) {
  const reply = await fetch(path, { headers: authorization(), cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.ok) return reply.json();
  const { error } = await reply.json();
  if (["invalid_api_key", "route_not_allowed"].includes(error.code)) return null;
  throw Object.assign(new Error(error.message), { told: true });
}

export async function post(path, body, signal) {
  const form = body instanceof FormData;
  const headers = { ...authorization(), ...(form ? {} : { "Content-Type": "application/json" }) };
  const reply = await fetch(path, { method: "POST", headers, body: form ? body : JSON.stringify(body), signal });
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The gateway answered ${reply.status}.`);
}

export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:") && each.slice(5).trim() !== "[DONE]")) {
      const event = JSON.parse(line.slice(5));
      if (event.error) throw new Error(event.error.message ?? event.error);
      yield event;
    }
  }
}

export function socket(model) {
  const url = new URL(`v1/realtime?model=${encodeURIComponent(model)}`, location.href.replace(/^http/, "ws"));
  const escaped = key()?.replace(/[^\w.-]/g, (sign) => `%${sign.charCodeAt(0).toString(16)}`);
  return new WebSocket(url, ["realtime", ...(escaped ? [`openai-insecure-api-key.${escaped}`] : [])]);
}
