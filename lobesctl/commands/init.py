"""`lobesctl init`."""

import ipaddress
import os
import re
import socket
from itertools import takewhile
from math import floor
from pathlib import Path
from shlex import quote
from typing import Any
from urllib.parse import SplitResult, urlsplit

import click
import msgspec

from agent import facts
from agent.hardware import Hardware
from agent.preflight import MEMORY_TOLERANCE, is_kind, memories
from lobesctl.asking import ask_all, fail_if_any
from lobesctl.errors import Failure, Refusal
from lobesctl.inspection.remote import Remote
from lobesctl.inventory import default_path
from lobesctl.new_inventory import Jinja, inventory_text, objections, require_new, write_new
from lobesctl.output import notice, say
from lobesctl.planner.registry import Card, shipped

SHARED = {"lobes_edition": 2, "lobes_proxy": True}
OWN_PYTHON = Jinja("{{ ansible_playbook_python }}")


@click.command()
@click.argument("hosts", nargs=-1, metavar="[[USER@]HOST[:PORT]]...")
@click.option("-i", "--inventory", type=click.Path(path_type=Path), help="Where to write it.")
@click.option("--shape", help="The shape of every host. By default, each has its card's.")
@click.option("--audio", is_flag=True, help="Host speech, where the card can.")
def init(hosts: tuple[str, ...], inventory: Path | None, shape: str | None, audio: bool) -> None:
    """Write a first inventory from the real hardware.

    Each HOST is asked over SSH. With none, the inventory is for this machine.
    """
    path = (inventory or Path(os.environ.get("LOBES_INVENTORY") or default_path())).expanduser()
    path = path / "hosts.yml" if path.is_dir() or not path.suffix else path
    if path.suffix not in (".yml", ".yaml"):
        raise Failure(f"the inventory is YAML, so give it a name that ends in .yml, not {path.name}.")
    require_new(path)

    entries = _connections(hosts)
    remotes = {name: Remote.of(name, variables, local=not hosts) for name, variables in entries.items()}
    machines, failures = ask_all(lambda remote: remote.ask("hardware", Hardware), remotes)
    fail_if_any(failures)
    for name, hardware in machines.items():
        entries[name] |= _serving(name, hardware, shape, audio, local=not hosts)
        entries[name] |= _network(name, hardware, remotes[name])
        entries[name] = entries[name] if shape else _fitted(name, entries[name])
    if problems := objections({name: SHARED | variables for name, variables in entries.items()}):
        raise Refusal([*problems, "Nothing was written. Try another --shape, or none."])

    write_new(path, inventory_text(entries, SHARED))
    for name, variables in entries.items():
        say(f"{name}: {variables['lobes_card']}, as {variables['lobes_shape']}")
    _say_next(path)


def _connections(hosts: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    if not hosts:
        name = socket.gethostname().partition(".")[0].lower()
        return {name: {"ansible_connection": "local"}}
    entries: dict[str, dict[str, Any]] = {}
    for typed in hosts:
        parts = _ssh_address(typed)
        address = parts.hostname or ""
        name = f"host-{re.sub(r'[.:]+', '-', address)}" if _is_ip(address) else address.partition(".")[0]
        if name in entries:
            raise Failure(f"two hosts would both be named {name}. Give each a name of its own in ~/.ssh/config.")
        variables = {
            "ansible_host": address != name and address,
            "ansible_port": parts.port,
            "ansible_user": parts.username,
        }
        entries[name] = {variable: value for variable, value in variables.items() if value}
    return entries


def _ssh_address(typed: str) -> SplitResult:
    try:
        parts = urlsplit(f"//{typed.removeprefix('ssh://')}")
        if (
            re.fullmatch(r"[\w:][\w.:-]*", parts.hostname or "")
            and parts.port != 0
            and not (parts.path or parts.password)
        ):
            return parts
    except ValueError:
        pass
    raise Failure(f"'{typed}' is no host. Write it as for ssh: thor, me@thor or me@10.0.0.5:2222.")


def _is_ip(address: str) -> bool:
    try:
        return bool(ipaddress.ip_address(address))
    except ValueError:
        return False


def _serving(name: str, hardware: Hardware, shape: str | None, audio: bool, local: bool) -> dict[str, Any]:
    card = _card(name, hardware)
    variables: dict[str, Any] = {"lobes_card": card.name, "lobes_shape": shape or card.shape}
    variables |= _memory(name, hardware, card)
    if audio and "stt" in card.cannot_run:
        notice(f"{name}: the card {card.name} cannot run speech, so it gets none.")
    elif audio:
        variables["lobes_audio"] = True
        if shape is None and "stt" not in shipped().shapes[card.shape].lanes:
            speech = {lane: {"model": slot.model} for lane, slot in shipped().roles.items() if slot.speech}
            variables["lobes_lanes"] = speech
    if card.gpu == "none" and local:
        # Small models on the user's own machine are no reason to ask for Docker and root.
        variables |= {"lobes_runtime": "native", "lobes_boot": False, "ansible_python_interpreter": OWN_PYTHON}
    return variables


def _fitted(name: str, usual: dict[str, Any]) -> dict[str, Any]:
    """The card's usual lanes, or as many of them as this host's memory holds."""
    if not objections({name: SHARED | usual}):
        return usual
    data, memory = shipped(), usual["lobes_memory_gib"]
    if speech := usual.get("lobes_lanes"):
        taken = sum(data.engines[data.models[lane["model"]].engine or ""].memory_gib for lane in speech.values())
        left = floor(((data.cards[usual["lobes_card"]].ceiling or 1) - taken / memory) * 100) / 100
        beside = usual | {"lobes_lanes": {"cortex": {"gpu_memory_utilization": left}, **speech}}
        if not objections({name: SHARED | beside}):
            return beside
    silent = {variable: value for variable, value in usual.items() if variable not in ("lobes_audio", "lobes_lanes")}
    for variables, loss in (
        (silent, "speech beside its models, so it gets none"),
        (silent | {"lobes_shape": "gateway-only"}, "its card's usual models. `lobesctl place` gives it smaller ones"),
    ):
        if not objections({name: SHARED | variables}):
            notice(f"{name}: {memory:g} GiB is too little for {loss}.")
            return variables
    return usual


def _card(name: str, hardware: Hardware) -> Card:
    cards = shipped().cards
    kinds = {card.name: msgspec.convert(card, facts.WantedCard, from_attributes=True) for card in cards.values()}
    named = next((card for card in cards.values() if card.gpu_name and is_kind(kinds[card.name], hardware)), None)
    if named:
        return named  # also a smaller build of it, which shares its memory and gives a container its GPU alike
    if not hardware.gpus:
        notice(f"{name}: nvidia-smi finds no GPU, so it gets small models on its CPU.")
        return cards["cpu"]
    return cards["generic"]


def _memory(name: str, hardware: Hardware, card: Card) -> dict[str, Any]:
    """A plan takes a host's GPUs to be alike, so one that is smaller than the first ends the count."""
    if card.gpu == "none":
        return {"lobes_memory_gib": hardware.memory_gib}
    each = memories(hardware)
    alike = list(takewhile(lambda memory: memory >= each[0] * MEMORY_TOLERANCE, each))
    if len(alike) < len(each):
        notice(f"{name}: GPU {len(alike)} is smaller than GPU 0, so lobes uses only those before it.")
    return {"lobes_gpus": len(alike), "lobes_memory_gib": min(alike)}


def _network(name: str, hardware: Hardware, remote: Remote) -> dict[str, Any]:
    port, node = shipped().defaults["port"], hardware.tailnet
    if node and node.state == "Running":
        return {"lobes_origin": f"http://{node.name or node.addresses[0]}:{port}"}
    if remote.address is None:
        notice(f"{name}: it is on no tailnet, so it will serve this machine only.")
        return {}
    notice(f"{name}: it is on no tailnet, so it will listen on all its addresses, with a key but no encryption.")
    address = remote.hostname()
    return {
        "lobes_origin": f"http://{f'[{address}]' if ':' in address else address}:{port}",
        "lobes_listen": ["0.0.0.0"],
    }


def _say_next(path: Path) -> None:
    say(f"\nWrote {path}. Next:\n")
    if str(path) != os.environ.get("LOBES_INVENTORY") and (path != default_path() or Path("ansible.cfg").exists()):
        say(f"  export LOBES_INVENTORY={quote(str(path.absolute()))}")
    say("  lobesctl plan            # what each host would run")
    say("  lobesctl deploy          # what a deploy would change")
    say("  lobesctl deploy --apply  # add -K if sudo asks for a password")
