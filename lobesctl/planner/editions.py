"""What a host of the first edition goes without. group_vars/all/first_edition.yml says why there are two."""

from collections.abc import Iterator

from lobesctl.planner.host import Host
from lobesctl.planner.registry import Registry


def outdated(host: Host, newest: Registry) -> Iterator[str]:
    """The default image has a warning of its own."""
    if host.settings.edition == 1 and (lacking := list(dict.fromkeys(_lacking(host, newest)))):
        yield f"`lobes_edition: 2` would give it {' and '.join(lacking)}, and restart the lanes that change."


def _lacking(host: Host, newest: Registry) -> Iterator[str]:
    docker = host.settings.runtime == "docker"
    for lane in host.lanes.values():
        if docker and lane.gpu and host.card.family in newest.first_edition["cards"] and host.card.gpu != "runtime":
            yield "the NVIDIA runtime, which a Jetson needs"
        if docker and not lane.adopted and newest.needs_of(lane.image).set_up:
            yield f"the set-up that {lane.image} does at its start"
        parses = lane.adopted or lane.given.reasoning_parser or lane.entry.reasoning_parser
        if lane.source in newest.first_edition["models"] and not parses:
            yield f"a reasoning parser for {lane.source}"
