"""The questions that `Remote.ask` runs on a host's own Python, beside a copy of the agent. Nothing imports this."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agent.facts import gather, needs_of
from agent.native import Native


def supervised(folder: str) -> list[dict[str, Any]]:
    return [asdict(process) for process in Native(Path(folder).expanduser(), supervisor="").processes()]


def machine(needs: dict[str, Any]) -> dict[str, Any]:
    return asdict(gather(needs_of(needs)))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.loads(sys.argv[2]))))
