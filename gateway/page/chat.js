// A typed conversation with a generate lane, streamed.

import { $, element, figure, joined, setText } from "./dom.js";
import { events, post } from "./gateway.js";
import { talk } from "./talk.js";

const MOST_TOKENS = 1024;

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export function chat(form, model, attempt) {
  const [log, stop, talker] = [".log", ".stop", ".talk"].map((selector) => $(selector, form));
  const messages = [];
  let running;

  // Returns a function that adds to the line.
  function line(speaker, text = "") {
    const made = log.appendChild(element("p", speaker, text));
    return (more) => {
      made.append(more);
      log.scrollTop = log.scrollHeight;
    };
  }

  async function stoppable(work) {
    running = new AbortController();
    try {
      return await work(running.signal);
    } finally {
      running = null;
    }
  }

  async function send(signal) {
    const [text, [image]] = [form.text.value, form.image.files];
    const content = image ? [{ type: "image_url", image_url: { url: await dataUrl(image) } }, { type: "text", text }] : text;
    const asked = { role: "user", content };
    const body = { model, messages: [...messages, asked], stream: true, stream_options: { include_usage: true }, max_tokens: MOST_TOKENS };
    const began = performance.now();
    const reply = await post("v1/chat/completions", body, signal);

    const answer = { role: "assistant", content: "" };
    messages.push(asked, answer);
    form.reset();
    line("user", image ? `${text} (${image.name})` : text);
    const [think, write] = [line("reasoning"), line("assistant")];
    let first, usage, cut;
    for await (const chunk of events(reply)) {
      const { delta = {}, finish_reason: ending } = chunk.choices?.[0] ?? {};
      const [thought, word] = [delta.reasoning ?? delta.reasoning_content, delta.content];
      if (thought || word) first ??= performance.now();
      if (thought) think(thought);
      if (word) write(word);
      answer.content += word ?? "";
      usage = chunk.usage ?? usage;
      cut ||= ending === "length";
    }
    return joined(
      first && `first token after ${figure(first - began)} ms`,
      usage && `${figure(usage.completion_tokens)} ${usage.completion_tokens === 1 ? "token" : "tokens"}`,
      cut && "cut off at the limit",
      reply.headers.get("X-Lobes-Proxied-By") && `from ${reply.headers.get("X-Lobes-Proxied-By")}`,
      reply.headers.get("X-Lobes-Tier-Reason") === "fallback" && "another lane answered in its place",
    );
  }

  stop.addEventListener("click", () => running?.abort());
  $(".clear", form).addEventListener("click", () => {
    running?.abort();
    messages.length = 0;
    log.replaceChildren();
  });
  form.text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  talker.addEventListener("click", () => {
    if (running) return running.abort();
    attempt(async (say) => {
      setText(talker, "Hang up");
      await stoppable((signal) => talk(model, line, say, signal)).finally(() => setText(talker, "Talk"));
    });
  });
  return () => {
    stop.hidden = false;
    return stoppable(send).finally(() => (stop.hidden = true));
  };
}
