"""What a service runs in. Each image and virtualenv is named by its content, so none is made twice."""

import hashlib
from collections.abc import Mapping

from msgspec import Struct

from lobesctl.planner.data import shipped
from lobesctl.planner.settings import Settings
from lobesctl.project import PACKAGES, source
from lobesctl.rendering.templates import render


class Build(Struct, frozen=True, kw_only=True):
    image: str | None = None  # under docker
    virtualenv: str | None = None  # under native
    folder: str | None = None  # holds `files`: the source, and the Dockerfile or the requirements
    files: dict[str, bytes] = {}


def digest(files: Mapping[str, bytes]) -> str:
    summed = hashlib.sha256()
    for name, content in sorted(files.items()):
        summed.update(f"{name}\0{len(content)}\0".encode() + content)
    return summed.hexdigest()[:12]


def pip_arguments(settings: Settings) -> tuple[str, ...]:
    return (*(["--no-index"] if settings.wheelhouse else []), *settings.pip_args)


def build(name: str, settings: Settings) -> Build:
    environment = shipped().environments[name]
    files = dict(source(PACKAGES / environment.package)) if environment.package else {}
    for package in environment.imports:
        files |= source(PACKAGES / package)
    requirements = f"{environment.package}/{environment.requirements}"

    if settings.runtime == "native":
        pins = files.get(requirements, b"") + "".join(f"{pin}\n" for pin in environment.pins).encode()
        virtualenv = f"envs/{name}-{digest({'pins': pins, 'pip': repr(settings.pip_args).encode()})}"
        files["requirements.txt"] = pins
        return Build(virtualenv=virtualenv, folder=f"build/{name}-{digest(files)}", files=files)

    base = settings.python_image if environment.base == "python" else settings.vllm_image or shipped().vllm_image
    if environment.dockerfile is None:
        return Build(image=base)
    files["Dockerfile"] = render(
        f"Dockerfile.{environment.dockerfile}.j2",
        base=base,
        pip=list(pip_arguments(settings)),
        packages=[environment.package, *environment.imports],
        requirements=requirements,
    )
    tag = digest(files)
    return Build(image=f"lobes-{name}:{tag}", folder=f"build/{name}-{tag}", files=files)
