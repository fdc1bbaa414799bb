"""`doctor`'s visit to one host: its machine, its services and its gateway, asked side by side."""

from collections.abc import Iterator

from agent import preflight
from agent.facts import Facts, needs_of
from lobesctl.asking import started
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.gateways import GatewayClient, Unanswered
from lobesctl.inspection import findings
from lobesctl.inspection.findings import Finding
from lobesctl.inspection.remote import Unreachable
from lobesctl.inspection.services import remote_of, services_of, wanted_of
from lobesctl.planner import HostPlan
from lobesctl.playbook_inputs import Variables

LOG_LINES = 300  # vLLM buries the cause under its tracebacks


class Examination:
    def __init__(self, fleet: Fleet, host: HostPlan, gateway: GatewayClient, described: Variables) -> None:
        self.host, self.gateway = host, gateway
        self.remote, self.services = remote_of(fleet, host), services_of(fleet, host)
        self.wanted = wanted_of(fleet, host)
        # What preflight asks of a host, less the room and the ports that only a new deploy needs.
        self.needs = needs_of(described | {"disk_gib": 0, "ports": [], "held_ports": []})

    def findings(self) -> list[Finding]:
        if self.host.settings.maintenance:
            return [findings.resting(answers=not isinstance(started(self.gateway.status).result(), Failure))]
        asked = started(self._facts), started(self.services.states), started(self.gateway.status)
        machine, listed, answer = asked[0].result(), asked[1].result(), asked[2].result()
        services = None if isinstance(listed, Failure) else findings.by_lane(listed, self.wanted)
        status = None if isinstance(answer, Failure) else answer

        found = list(self._machine(machine))
        if isinstance(listed, Failure) and found[0].level == "ok":  # or else that finding is the cause
            found.append(Finding("services", "fail", "machine", str(listed)))
        if isinstance(answer, Unanswered):
            found.append(findings.silent_gateway(self.host, answer, services))
        drift = list(findings.drift(self.host, self.wanted, status, services))
        if services and any(each.level == "fail" for each in drift):
            drift = findings.explained(drift, self.host, self.wanted, self.services.releases())
        found += drift
        found += findings.lanes(self.host, status, services, lambda lane: list(self.services.log(lane, LOG_LINES)))
        if status and services and not self.services.has_keeper():
            remedy = f"Nothing restarts a lane that fails. {findings.deploy_command(self.host)} starts it."
            found.append(Finding("keeper", "warn", "no_keeper", f"It is not running. {remedy}"))
        if status:
            found += (*findings.links(status), *findings.pressure(status), *findings.token_ids(status))
        return found

    def _facts(self) -> Facts:
        return self.remote.ask("facts", Facts, needs=self.needs)

    def _machine(self, facts: Facts | Failure) -> Iterator[Finding]:
        if isinstance(facts, Unreachable):
            yield Finding("ssh", "fail", "unreachable", str(facts))
        elif isinstance(facts, Failure):
            yield Finding("machine", "fail", "machine", str(facts))
        elif problems := preflight.problems(self.needs, facts):
            yield from (Finding("machine", "fail", "machine", problem) for problem in problems)
        else:
            sound = (
                "SSH" if self.remote.address else None,
                facts.hardware.gpus[0].name if facts.hardware.gpus else facts.hardware.board,
                "Docker" if facts.docker else "Python {}.{}".format(*facts.python),
                "Tailscale" if self.needs.tailscale else None,
                f"{facts.free_gib:.0f} GiB of disk free",
            )
            yield Finding("machine", "ok", "ok", ", ".join(filter(None, sound)))
