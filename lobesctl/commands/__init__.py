"""The subcommands. `lobesctl.cli` lists them."""
