"""What a machine is made of, and who it is on the tailnet."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: float | None  # None on a board whose GPU shares the system's memory


@dataclass(frozen=True)
class Tailnet:
    state: str  # Tailscale's BackendState, or NoDaemon
    name: str = ""
    addresses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[Gpu, ...]
    board: str  # a Jetson may lack nvidia-smi, but its device tree names it
    memory_gib: float
    tailnet: Tailnet | None  # None where Tailscale is not installed
    driver: int | None = None  # the major version of NVIDIA's


def ask(*argv: str) -> subprocess.CompletedProcess[str] | None:
    """Run a command that only reads. None if it is not installed."""
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30)
    except FileNotFoundError:
        return None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, 124, "", f"{argv[0]} did not answer within 30 s")


def gpus() -> tuple[Gpu, ...]:
    answer = ask("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits")
    if not answer or answer.returncode:
        return ()
    rows = re.findall(r"^(.+), (.+)$", answer.stdout, re.MULTILINE)
    return tuple(Gpu(name, round(int(mib) / 1024, 1) if mib.isdigit() else None) for name, mib in rows)


def tailnet() -> Tailnet | None:
    answer = ask("tailscale", "status", "--json")
    if not answer:
        return None
    if answer.returncode:
        return Tailnet("NoDaemon")
    status = json.loads(answer.stdout)
    name = (status.get("Self") or {}).get("DNSName", "")
    return Tailnet(status["BackendState"], name.rstrip("."), tuple(status.get("TailscaleIPs") or ()))


def driver(proc: Path) -> int | None:
    """From the kernel module, since a Jetson's nvidia-smi may be absent, or say N/A."""
    path = proc / "driver/nvidia/version"
    found = re.search(r"^NVRM .*?\s(\d{3,})\.\d+", path.read_text(errors="replace")) if path.exists() else None
    return int(found[1]) if found else None


def probe(proc: Path = Path("/proc")) -> Hardware:
    model = proc / "device-tree/model"
    [kib] = re.findall(r"^MemTotal:\s*(\d+)", (proc / "meminfo").read_text(), re.MULTILINE)
    return Hardware(
        gpus=gpus(),
        board=model.read_text().rstrip("\0") if model.exists() else "",
        memory_gib=round(int(kib) / 2**20, 1),
        tailnet=tailnet(),
        driver=driver(proc),
    )
