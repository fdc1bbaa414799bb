"""When a target is doubted, avoided and failing, with the default settings and a clock that the test turns."""

from types import SimpleNamespace

import pytest

from lobes_contract.catalog import GatewaySettings
from lobes_gateway.health.passive import OPENING, OpenRequest, PassiveHealth, Thresholds

PATIENCE = Thresholds.of(GatewaySettings())


@pytest.fixture
def watch():
    return PassiveHealth()


def ask(watch, at):
    wait = OpenRequest(SimpleNamespace(heard=0), at, OPENING)
    watch.waits.add(wait)
    return wait


def leave(watch, wait, at):
    watch.waits.remove(wait)
    watch.abandoned(wait, at)


def story(watch, start, end, each=lambda now: None, counts_work=False, deployed=False):
    """The first second at which each thing is so."""
    firsts = {}
    for now in range(start, end):
        each(now)
        watch.check_streams(now)
        due = watch.review(now, PATIENCE, counts_work=counts_work, deployed=deployed)
        for name, value in (("trial", due), ("avoided", watch.avoided), ("failing", watch.failure)):
            if value:
                firsts.setdefault(name, now)
    return firsts


def test_an_idle_peer_or_adopted_lane_is_left_alone(watch):
    assert story(watch, 1, 1000) == {}


def test_a_deployed_lane_that_hangs_while_idle_is_found(watch):
    assert story(watch, 1000, 2000, deployed=True) == {"trial": 1180, "avoided": 1185, "failing": 1300}


def test_each_answer_and_each_pause_puts_off_the_trial_of_an_idle_lane(watch):
    assert story(watch, 0, 1000, lambda now: now % 100 or watch.answered(now), deployed=True) == {}
    watch.pause()
    assert story(watch, 5000, 5181, deployed=True) == {"trial": 5180}
    watch.trial_passed(5181)
    assert story(watch, 5181, 5362, deployed=True) == {"trial": 5361}


def test_a_hang_moves_traffic_early_and_is_confirmed_late(watch):
    ask(watch, 100)
    assert story(watch, 100, 400, counts_work=True) == {"trial": 110, "avoided": 115, "failing": 230}


def test_a_long_prefill_is_no_hang_while_the_engine_counts_work(watch):
    ask(watch, 1)
    assert story(watch, 1, 600, lambda now: now % 5 or watch.worked(now), counts_work=True) == {}


def test_without_counters_a_trial_may_queue_for_as_long_as_an_earlier_caller_waits(watch):
    earlier = ask(watch, 100)
    assert story(watch, 100, 500) == {"trial": 110, "avoided": 115}
    ask(watch, 500)
    leave(watch, earlier, 500)
    assert story(watch, 500, 700)["failing"] == 619


def test_a_request_that_a_trial_has_overtaken_causes_no_second_one(watch):
    ask(watch, 1)
    assert story(watch, 1, 12) == {"trial": 11}
    watch.trial_passed(12)
    assert story(watch, 12, 600) == {}


def test_a_full_queue_is_no_hang_while_a_stream_flows(watch):
    flowing = ask(watch, 1).request
    ask(watch, 2)
    assert story(watch, 2, 600, lambda now: vars(flowing).update(heard=now * 10)) == {}


def test_the_opening_events_of_a_stream_are_no_answer(watch):
    assert story(watch, 1, 20, lambda now: vars(ask(watch, now).request).update(heard=2))["trial"] == 11


def test_the_waits_of_callers_who_gave_up_add_up(watch):
    assert story(watch, 1, 20, lambda now: leave(watch, ask(watch, now - 0.5), now)) == {}
    assert story(watch, 20, 30, lambda now: leave(watch, ask(watch, now - 0.5), now)) == {"trial": 20, "avoided": 25}


def test_callers_who_stop_a_flowing_stream_raise_no_doubt(watch):
    wait = ask(watch, 1)
    wait.request.heard = 500
    leave(watch, wait, 60)
    assert story(watch, 60, 600) == {}


def test_one_bad_request_costs_one_trial(watch):
    watch.erred()
    assert story(watch, 1, 2) == {"trial": 1}
    watch.trial_passed(2)
    assert story(watch, 2, 600) == {}


def test_errors_are_confirmed_by_two_trials_and_cleared_by_an_answer_but_not_by_work(watch):
    watch.trial_failed("it answered 500")
    assert (watch.avoided, watch.failure) == (True, None)
    watch.trial_failed("it answered 500")
    watch.worked(1)
    assert (watch.failure, story(watch, 2, 3)["trial"]) == ("it answered 500", 2)
    watch.answered(3)
    assert story(watch, 3, 600) == {}


def test_time_without_trials_does_not_count_towards_a_hang(watch):
    watch.erred()
    story(watch, 1, 10)
    watch.pause()
    assert story(watch, 1000, 2000) == {}
