// The microphone, as PCM16 in pieces of a tenth of a second.

export const RATE = 24000;

export async function listen(onPiece) {
  if (!navigator.mediaDevices) {
    const port = location.port || 80;
    throw new Error(
      "The browser allows no microphone on plain HTTP. Open this page over HTTPS, as `tailscale serve` gives it, " +
        `or as localhost after \`ssh -L ${port}:127.0.0.1:${port} HOST\`.`,
    );
  }
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true } }).catch((error) => {
    throw new Error(`The browser gave no microphone (${error.message}). Check this site's permissions.`);
  });
  // At the device's own rate, since not every browser connects a microphone to another.
  const context = new AudioContext();
  const close = () => {
    for (const track of stream.getTracks()) track.stop();
    context.close();
  };
  try {
    await context.audioWorklet.addModule("page/capture.js");
  } catch (error) {
    close();
    throw error;
  }
  const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit", processorOptions: { rate: RATE } };
  const capture = new AudioWorkletNode(context, "capture", options);
  capture.port.onmessage = ({ data }) => onPiece(data);
  context.createMediaStreamSource(stream).connect(capture);
  return { context, close };
}

export function wav(pieces) {
  const size = pieces.reduce((total, piece) => total + piece.byteLength, 0);
  const [words, halves] = [(...values) => Uint32Array.from(values), (...values) => Uint16Array.from(values)];
  const format = [words(16), halves(1, 1), words(RATE, 2 * RATE), halves(2, 16)];
  return new Blob(["RIFF", words(36 + size), "WAVEfmt ", ...format, "data", words(size), ...pieces], { type: "audio/wav" });
}
