"""Serve speech."""

from pathlib import Path

from sidecars import server
from sidecars.tts.app import create_app
from sidecars.tts.engine import Engine


def load(engine: str, model: str, voice: str) -> Engine:
    # An environment holds the packages of one engine only.
    if engine == "chatterbox":
        from sidecars.tts.chatterbox import Chatterbox

        return Chatterbox(model)
    from sidecars.tts.piper import Piper

    return Piper(model, voice)


def main() -> None:
    parser = server.parser("sidecars.tts", __doc__)
    parser.add_argument("--engine", choices=["piper", "chatterbox"], required=True)
    parser.add_argument("--voice", default="en_US-ljspeech-medium", help="piper's built-in voice")
    parser.add_argument("--voices", type=Path, required=True, help="the folder of .wav files to clone")
    args = parser.parse_args()
    server.serve(create_app(load(args.engine, args.model, args.voice), args.model, args.voices), args.host, args.port)


if __name__ == "__main__":
    main()
