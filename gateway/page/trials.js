// A form for each task, which sends the lane a real request.

import { chat } from "./chat.js";
import { $, element, fromTemplate, setText } from "./dom.js";
import { post } from "./gateway.js";
import { listen, wav } from "./microphone.js";

const MOST_RECORDED = 600; // pieces of a tenth of a second

const lines = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);
const dot = (one, other) => one.reduce((total, each, index) => total + each * other[index], 0);
const cosine = (one, other) => dot(one, other) / Math.sqrt(dot(one, one) * dot(other, other));

function showScores(form, scored) {
  $(".scores", form).replaceChildren(...scored.map(([score, text]) => element("li", "", `${score.toFixed(2)} ${text}`)));
}

function embed(form, model) {
  return async () => {
    const input = lines(form.texts);
    const { data } = await (await post("v1/embeddings", { model, input })).json();
    showScores(form, data.map((each) => [cosine(data[0].embedding, each.embedding), input[each.index]]));
    return `${data[0].embedding.length} dimensions. Each figure is the cosine with the first text.`;
  };
}

function rerank(form, model) {
  return async () => {
    const documents = lines(form.texts);
    const { results } = await (await post("v1/rerank", { model, query: form.query.value, documents })).json();
    results.sort((one, other) => other.relevance_score - one.relevance_score);
    showScores(form, results.map((each) => [each.relevance_score, documents[each.index]]));
  };
}

function tts(form, model) {
  const player = $("audio", form);
  return async () => {
    const reply = await post("v1/audio/speech", { model, input: form.text.value, response_format: "wav", stream: false });
    const sound = await reply.blob();
    URL.revokeObjectURL(player.src);
    Object.assign(player, { src: URL.createObjectURL(sound), hidden: false });
    player.play().catch(() => {}); // a browser that will not start it by itself still shows the controls
  };
}

function stt(form, model, attempt) {
  const button = $(".record", form);
  let finish;

  async function transcribe(file, name) {
    const body = new FormData();
    body.set("model", model);
    body.set("file", file, name);
    const { text } = await (await post("v1/audio/transcriptions", body)).json();
    setText($(".log", form), text || "(no words)");
  }

  async function record() {
    const pieces = [];
    const ended = new Promise((resolve) => (finish = resolve));
    try {
      const microphone = await listen((piece) => pieces.push(piece) >= MOST_RECORDED && finish?.());
      setText(button, "Stop and transcribe");
      await ended;
      microphone.close();
    } finally {
      finish = null;
      setText(button, "Record");
    }
    await transcribe(wav(pieces), "recording.wav");
  }

  button.addEventListener("click", () => (finish ? finish() : attempt(record)));
  return async () => {
    const [file] = form.file.files;
    await transcribe(file ?? (await (await fetch("page/hello.wav")).blob()), file?.name ?? "hello.wav");
  };
}

const TRIALS = { generate: chat, embed, rerank, tts, stt };

export function trial({ name, task }) {
  const form = fromTemplate(`try-${task}`);
  const note = form.appendChild(element("p", "note"));
  note.role = "status";
  let busy = false;

  // `work` may say how it is going, and return a last word.
  async function attempt(work) {
    if (busy) return;
    const say = (text, tone = "off") => {
      setText(note, text);
      note.dataset.tone = tone;
    };
    form.ariaBusy = busy = true;
    say("Working…");
    try {
      say(await work(say));
    } catch (error) {
      say(error.name === "AbortError" ? "Stopped." : error.message, error.name === "AbortError" ? "off" : "bad");
    }
    form.ariaBusy = busy = false;
  }

  const submit = TRIALS[task](form, name, attempt);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(submit);
  });
  return form;
}
