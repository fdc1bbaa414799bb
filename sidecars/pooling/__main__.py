"""Serve an embedding model or a cross-encoder on the CPU."""

from sidecars import server
from sidecars.pooling.app import create_app


def main() -> None:
    parser = server.parser("sidecars.pooling", __doc__)
    parser.add_argument("--task", choices=["embed", "rerank"], required=True)
    parser.add_argument("--served-model-name", help="the name that requests use; by default the model's")
    parser.add_argument("--max-model-len", type=int, required=True, help="tokens in one input")
    args = parser.parse_args()

    from sidecars.pooling.encoders import CrossEncoder, Embedder

    engine = Embedder(args.model) if args.task == "embed" else CrossEncoder(args.model)
    app = create_app(engine, args.task, args.served_model_name or args.model, args.max_model_len)
    server.serve(app, args.host, args.port)


if __name__ == "__main__":
    main()
