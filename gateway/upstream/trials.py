"""Trials: the smallest real request, sent only to a lane or peer that its watch doubts."""

import asyncio
import math
import time
from dataclasses import dataclass, field, replace

from contract import samples
from gateway.config.folder import Config
from gateway.config.table import Target
from gateway.telemetry import log
from gateway.upstream.client import FAULTS, Client, describe, is_silence, was_sent
from gateway.upstream.health import Monitor
from gateway.upstream.refusals import ENGINES_LEFT, cause_of
from gateway.upstream.watch import Patience, Watch

TRIAL = "lobes-trial"  # its User-Agent
BUSY = (429, 503)  # a full queue is no failure, unless nothing ever leaves it


@dataclass(slots=True)
class Subject:
    target: Target
    trials: set[asyncio.Task[None]] = field(default_factory=set)  # those that are open
    tried_at: float = -math.inf
    failure: str | None = None  # as last logged

    def call_off(self) -> None:
        for trial in self.trials:
            trial.cancel()


class Trials:
    """Those of one config."""

    def __init__(self, client: Client, monitor: Monitor, config: Config) -> None:
        self._client, self._monitor, self._settings = client, monitor, config.settings
        self._patience = Patience.of(config.settings)
        targets = (*config.table.lanes, *config.table.replicas)
        self._subjects = [Subject(target, failure=monitor.of(target).watch.failure) for target in targets]

    async def review(self) -> None:
        now = time.monotonic()
        for subject in self._subjects:
            self._review(subject, now)

    def stop(self) -> None:
        for subject in self._subjects:
            subject.call_off()

    def _review(self, subject: Subject, now: float) -> None:
        target = subject.target
        known = self._monitor.of(target)
        watch = known.watch
        watch.listen(now)
        if not known.present:
            watch.pause()
        due = known.present and watch.review(now, self._patience, counts_work=known.work is not None)
        if watch.failure != subject.failure:
            subject.failure, name = watch.failure, f"{target.name} on {target.host}" if target.host else target.name
            log(f"{name} is failing: {watch.failure}." if watch.failure else f"{name} answers again.")
            subject.call_off()
        elif not due:
            subject.call_off()
        elif len(subject.trials) < 1 + watch.stalled and now - subject.tried_at >= self._settings.probe_interval:
            # The first keeps its place in the queue. One beside it is renewed, since an engine may have lost the first.
            trial = asyncio.create_task(self._try(target, watch, brief=bool(subject.trials or watch.failure)))
            trial.add_done_callback(subject.trials.discard)
            subject.trials.add(trial)
            subject.tried_at = now

    async def _try(self, target: Target, watch: Watch, *, brief: bool) -> None:
        sample, limits = samples.smallest(target.task, target.model.id), self._settings
        if brief:
            limits = replace(limits, read_timeout=min(limits.read_timeout, self._patience.down))
        headers = target.headers | {"Content-Type": sample.content_type, "User-Agent": TRIAL, ENGINES_LEFT: "1"}
        try:
            reply = await self._client.post(target.url_of(sample.path), headers, (sample.body,), limits)
            try:
                body = await reply.read()
            finally:
                reply.release()
        except FAULTS as fault:
            if not was_sent(fault):
                watch.pause()  # the probes judge that: it may be the gateway that is out of descriptors
            elif not is_silence(fault):
                watch.trial_failed(describe(fault))
            return
        if reply.status in BUSY:
            return
        if cause := cause_of(target, reply.status, body):
            watch.trial_failed(cause)
        else:
            watch.trial_passed(time.monotonic())
