"""Judges whether a host can run its plan. Every problem is reported at once, each with its remedy."""

import re
from collections.abc import Collection, Iterator

from agent.deployment import Deployment
from agent.facts import DockerFacts, Facts, Needs, WantedCard, gather, needs_of
from agent.hardware import Hardware
from contract.stored import Json

# Firmware and kernel keep a few percent of the memory for themselves, and the share varies by release.
MEMORY_TOLERANCE = 0.9
NATIVE_PYTHON = (3, 11)
# A data-centre GPU can run a newer CUDA than its driver's, through libraries in the image. These cannot.
NO_FORWARD_COMPATIBILITY = re.compile(r"GeForce|TITAN|Orin")
TAILNET_REMEDIES = {
    "NoDaemon": "tailscaled does not answer. Start it: sudo systemctl enable --now tailscaled",
    "NeedsLogin": "This host has not joined a tailnet. Set lobes_tailscale_auth_key, or run on it: sudo tailscale up",
    "NeedsMachineAuth": "This host waits for approval. Approve it in the Tailscale admin console.",
    "Stopped": "Tailscale was switched off here. Switch it on: sudo tailscale up",
}


def judge(deployment: Deployment, plan: Json, can_join: bool, check: bool) -> Json:
    needs, mendable = needs_of(plan), {"docker", "join"} if can_join else {"docker"}
    host = gather(needs)
    found = problems(needs, host, promised=mendable if check else ())
    doubts = [doubt for doubt in _driver(needs, host.hardware) if doubt not in found]
    return {"changed": False, "problems": [*found, *plan.get("lacking", ())], "warnings": doubts}


def problems(needs: Needs, host: Facts, promised: Collection[str] = ()) -> list[str]:
    """`promised` names what a dry run has left undone, and the real run would do first: `docker` and `join`."""
    return [
        *_card(needs, host.hardware),
        *(_driver(needs, host.hardware) if NO_FORWARD_COMPATIBILITY.search(_gpu_name(host.hardware)) else ()),
        *(_docker(needs, host, "docker" in promised) if needs.runtime == "docker" else _python(host)),
        *_storage(needs, host),
        *_ports(needs, host),
        *(_tailnet(needs, host, "join" in promised) if needs.tailscale else ()),
        *_tunnel(needs, host),
    ]


def is_kind(card: WantedCard, hardware: Hardware) -> bool:
    """Whether the GPU, or else the board, has the card's name. A card that names neither takes any NVIDIA GPU."""
    if hardware.gpus:
        return (card.gpu_name or "") in hardware.gpus[0].name
    return bool(card.board_name and card.board_name in hardware.board)


def memories(hardware: Hardware) -> list[float]:
    """Of each GPU, in the order of their indexes."""
    return [gpu.memory_gib or hardware.memory_gib for gpu in hardware.gpus] or [hardware.memory_gib]


def _gpu_name(hardware: Hardware) -> str:
    return hardware.gpus[0].name if hardware.gpus else hardware.board


def _card(needs: Needs, hardware: Hardware) -> Iterator[str]:
    card, each = needs.card, memories(hardware)
    memory = hardware.memory_gib if card.gpu == "none" else min(each[: needs.gpus])
    if card.gpu != "none" and not is_kind(card, hardware):
        found = _gpu_name(hardware)
        yield (
            f"lobes_card is '{card.name}', but this host has '{found}'. Set its real card; `lobesctl init` detects it."
            if found
            else f"lobes_card is '{card.name}', but nvidia-smi finds no GPU. "
            "Install or reload the NVIDIA driver, or set lobes_card: cpu."
        )
    elif card.gpu != "none" and len(each) < needs.gpus:
        yield f"lobes_gpus is {needs.gpus}, but nvidia-smi finds {len(each)}. Lower it, or see what `nvidia-smi` says."
    elif needs.memory_gib:
        if memory < needs.memory_gib * MEMORY_TOLERANCE:
            has = "this host" if card.gpu == "none" or len(each) == 1 else f"GPU {each.index(memory)}"
            meaning = " It is the memory of each GPU, not their sum." if needs.gpus > 1 else ""
            stated = f"lobes_memory_gib is {needs.memory_gib:g}"
            yield f"{stated}, but {has} has {memory:g} GiB.{meaning} Set it to {memory:g}."
    elif card.gpu == "none":
        return
    elif card.memory_gib and memory < card.memory_gib * MEMORY_TOLERANCE:
        yield (
            f"lobes_card is '{card.name}', which has {card.memory_gib:g} GiB, but this host has {memory:g} GiB. "
            f"Set lobes_memory_gib: {memory:g}, and give it models that fit, as `lobesctl fit` shows."
        )
    elif not card.memory_gib:
        for budget in needs.budgets:
            if budget.weights_gib and budget.share * memory <= budget.weights_gib:
                yield (
                    f"{budget.lane} gets {budget.share:g} of {memory:g} GiB, which is {budget.share * memory:.1f} GiB, "
                    f"but its weights alone take {budget.weights_gib:g} GiB. "
                    f"Raise lobes_lanes.{budget.lane}.gpu_memory_utilization, or choose a smaller model."
                )


def _driver(needs: Needs, hardware: Hardware) -> Iterator[str]:
    lanes = {lane: oldest for lane, oldest in needs.drivers.items() if hardware.driver and hardware.driver < oldest}
    if lanes:
        remedy = (
            "JetPack 6 has no newer one: give each lane a GGUF model, or an image that was built for it."
            if "Orin" in _gpu_name(hardware)
            else "Upgrade it, or give each lane an image that was built for CUDA 12."
        )
        yield (
            f"The NVIDIA driver is {hardware.driver}, and {max(lanes.values())} or newer is needed to run "
            f"{', '.join(lanes)}. {remedy}"
        )


def _docker(needs: Needs, host: Facts, promised: bool) -> Iterator[str]:
    docker = host.docker
    if not docker:
        if not promised:
            yield "Docker is not installed. Install it with its Compose plugin, or set lobes_runtime: native."
        return
    if not re.match(r"v?([2-9]|\d\d+)\.|dev$", docker.compose):
        yield (
            "`docker compose` (v2) is missing, and docker-compose v1 would mangle the env file. "
            "Install docker-compose-plugin from Docker's repository, or docker-compose-v2 from Ubuntu's."
        )
    if docker.lacks_raw_table:
        yield (
            "Docker 28 and later cannot build an image or start a lane on this kernel, which lacks the module "
            "iptable_raw. Install Docker 27, or build the module."
        )
    if "permission denied" in docker.error:
        if not promised:
            yield "This user may not use Docker. Run `sudo usermod -aG docker $USER`, then log out and in again."
    elif docker.error:
        yield f"Docker does not answer ({docker.error}). Start it: sudo systemctl enable --now docker"
    elif needs.budgets and not _passes_gpu(docker, needs.card):
        yield (
            "Docker cannot give a container the GPU. Install nvidia-container-toolkit, then run: "
            "sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker"
        )


def _passes_gpu(docker: DockerFacts, card: WantedCard) -> bool:
    return card.gpu == "none" or "nvidia" in docker.runtimes or (card.gpu == "reservation" and docker.nvidia_hook)


def _python(host: Facts) -> Iterator[str]:
    if host.python < NATIVE_PYTHON:
        found, needed = (".".join(map(str, version)) for version in (host.python, NATIVE_PYTHON))
        yield (
            f"The native runtime needs Python {needed} or newer, and this host runs {found}. "
            "Point ansible_python_interpreter at a newer one, or set lobes_runtime: docker."
        )
    elif not host.venv:
        yield "Python cannot make a virtual environment here. Install it: sudo apt install python3-venv"


def _storage(needs: Needs, host: Facts) -> Iterator[str]:
    for path in host.unwritable:
        yield (
            f"This user cannot write to {path}. "
            "Give it the folder with `sudo chown -R`, or choose another with lobes_dir or lobes_hf_cache."
        )
    # Virtualenvs lie in lobes_dir, and images in Docker's own folder. Either may be on another disk than the weights.
    apart = host.environments_disk
    wanted = needs.disk_gib + (0 if apart else needs.environments_gib)
    if wanted > host.free_gib:
        yield (
            f"What is still to fetch takes {wanted:.1f} GiB, and {needs.hf_cache} has {host.free_gib:.1f} GiB free. "
            "Free some space, as with `lobesctl prune`, or set lobes_hf_cache to a folder on a larger disk."
        )
    if apart and needs.environments_gib > apart.free_gib:
        yield (
            f"The {'images' if needs.runtime == 'docker' else 'virtualenvs'} still to fetch take about "
            f"{needs.environments_gib:.0f} GiB, and {apart.folder} has {apart.free_gib:.1f} GiB free. "
            "Free some space there, as with `lobesctl prune`."
        )


def _ports(needs: Needs, host: Facts) -> Iterator[str]:
    for port, fault in host.unbindable.items():
        owner = "the gateway" if port == needs.port else "a lane"
        if fault == "EACCES":
            yield f"Port {port}, for {owner}, needs root, which lobes does not run as. Set lobes_port to 1024 or more."
        else:
            yield (
                f"Port {port}, for {owner}, is taken. "
                f"Stop what holds it (`ss -ltnp sport = :{port}` names it), or set another lobes_port."
            )


def _tailnet(needs: Needs, host: Facts, promised: bool) -> Iterator[str]:
    node = host.hardware.tailnet
    state = node.state if node else "NeedsLogin"
    if not node or state != "Running":
        if not (promised and state == "NeedsLogin"):
            yield TAILNET_REMEDIES.get(state, f"Tailscale is not up ({state}). See `tailscale status` on this host.")
        return
    own = {node.name, node.name.partition(".")[0], *node.addresses, "127.0.0.1"}
    # An origin outside the tailnet can be right only where the gateway listens outside it too.
    elsewhere = not needs.origin_on_tailnet and set(needs.listen) - {"127.0.0.1", "::1", "tailnet", "docker"}
    if own.isdisjoint({needs.origin_host, *host.origin_addresses}) and not elsewhere:
        yield (
            f"lobes_origin names {needs.origin_host}, which is not this node of the tailnet. "
            f"Set lobes_origin: http://{node.name or node.addresses[0]}:{needs.port}"
        )


def _tunnel(needs: Needs, host: Facts) -> Iterator[str]:
    if host.tunnel and not needs.keyed:
        yield (
            "A tunnel leads to this gateway, and this deploy would leave it without a key. "
            "Run `lobesctl tunnel --stop --apply` first, or set lobes_api_key."
        )
