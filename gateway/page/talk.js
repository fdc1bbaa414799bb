// A spoken conversation over /v1/realtime.

import { socket } from "./gateway.js";
import { listen, RATE } from "./microphone.js";

const MOST_UNSENT = 2 ** 20;

const encoded = (samples) => btoa(String.fromCharCode(...new Uint8Array(samples.buffer)));
const decoded = (text) => new Int16Array(Uint8Array.from(atob(text), (sign) => sign.charCodeAt(0)).buffer);

class Speaker {
  #playing = new Set();
  #until = 0;

  constructor(context) {
    this.context = context;
  }

  play(samples) {
    const buffer = this.context.createBuffer(1, samples.length, RATE);
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    const start = Math.max(this.#until, this.context.currentTime);
    source.connect(this.context.destination);
    source.onended = () => this.#playing.delete(source);
    source.start(start);
    this.#playing.add(source);
    this.#until = start + buffer.duration;
  }

  hush() {
    for (const source of this.#playing) source.stop();
    this.#until = 0;
  }
}

// Lasts until `signal` ends it, or the session breaks.
export async function talk(model, line, say, signal) {
  let session, write;
  const microphone = await listen((samples) => {
    if (session?.readyState !== WebSocket.OPEN || session.bufferedAmount > MOST_UNSENT) return;
    session.send(JSON.stringify({ type: "input_audio_buffer.append", audio: encoded(samples) }));
  });
  const speaker = new Speaker(microphone.context);
  let fault = "";
  const handlers = {
    "session.created": () => say("Listening. Speak, and pause for the answer."),
    "input_audio_buffer.speech_started": () => speaker.hush(),
    "conversation.item.input_audio_transcription.completed": ({ transcript }) => line("user", transcript),
    "response.created": () => (write = line("assistant")),
    "response.output_audio_transcript.delta": ({ delta }) => write(delta),
    "response.output_audio.delta": ({ delta }) => speaker.play(decoded(delta)),
    error: ({ error }) => say((fault = error.message), "bad"),
  };
  try {
    signal.throwIfAborted();
    session = socket(model);
    session.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      handlers[event.type]?.(event);
    };
    await new Promise((resolve, reject) => {
      signal.onabort = resolve;
      session.onclose = () => reject(new Error(fault || "The session was refused, or broke off. Is stt ready, and may this key use it?"));
    });
  } finally {
    session?.close();
    microphone.close();
  }
}
