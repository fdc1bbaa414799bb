"""Serve transcription and /v1/realtime."""

from sidecars import server
from sidecars.stt.app import create_app
from sidecars.stt.engine import Engine


def load(engine: str, model: str) -> Engine:
    # An environment holds the packages of one engine only.
    if engine == "parakeet":
        from sidecars.stt.parakeet import Parakeet

        return Parakeet(model)
    from sidecars.stt.whisper import Whisper

    return Whisper(model)


def main() -> None:
    parser = server.parser("sidecars.stt", __doc__)
    parser.add_argument("--engine", choices=["whisper", "parakeet"], required=True)
    args = parser.parse_args()
    server.serve(create_app(load(args.engine, args.model), args.model), args.host, args.port)


if __name__ == "__main__":
    main()
