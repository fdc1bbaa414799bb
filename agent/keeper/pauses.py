"""When to start something again: at once the first time, then after pauses that grow while it keeps failing."""

from __future__ import annotations

from dataclasses import replace

from contract.state import Trouble

# Loading a large model can freeze a box with unified memory, so a lane that cannot run must soon be tried only rarely.
PAUSES = (0, 2, 5, 15, 60, 300, 900, 1800)
HEALTHY_SPELL = 300
WORTH_WAITING = 5  # so that the lanes start in their order after an outage, though one has failed lately


def failed(trouble: Trouble, reason: str, now: float) -> Trouble:
    forgiven = not trouble.crashed and abs(now - trouble.at) >= HEALTHY_SPELL
    return replace(trouble, reason=reason, crashed=True, streak=1 if forgiven else trouble.streak + 1, at=now)


def restarted(trouble: Trouble, now: float) -> Trouble:
    if not trouble.crashed:
        return trouble
    return replace(trouble, restarts=trouble.restarts + 1, crashed=False, failed_starts=0, at=now)


def left(trouble: Trouble, now: float, longest: float = PAUSES[-1]) -> float:
    """Seconds until the next start. A board without a clock may wake up before the failure."""
    if not trouble.crashed or now < trouble.at:
        return 0
    pause = PAUSES[min(max(trouble.streak, 1), len(PAUSES)) - 1]
    return max(0, trouble.at + min(pause, longest) - now)
