"""Named client keys, from the inventory to a host's `keys.json`."""

from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from agent.rollout import secrets
from contract.keys import Keys, LimitedKey
from lobesctl import keystore
from lobesctl.commands import keys as command
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.misread import misread_keys
from lobesctl.planner.registry import shipped
from tests.support.planning import host

GUEST = {"lanes": "cortex, embedder", "concurrent": "2", "tokens-per-day": 2e5}


@pytest.fixture
def fleet(tmp_path):
    def deployed(on_a, on_b=None, save=True):
        hosts = {"a": host(client_keys=on_a), "b": host(port=9000, client_keys=on_a if on_b is None else on_b)}
        made = Fleet(
            SimpleNamespace(hosts=hosts, registry=shipped(), folder=tmp_path, name="hosts.yml", selected=("a", "b"))
        )
        made.generate_keys(save=save)
        return made

    return deployed


def test_a_limited_key_is_kept_apart_and_a_missing_secret_is_generated_once(fleet):
    given = {"laptop": "{1f3a}", "plain": {"key": 7}, "ci": None, "guest": GUEST}
    held = fleet(given).keys("a")
    assert held.clients.keys() == {"default", "laptop", "plain", "ci"}
    assert (held.clients["laptop"], held.clients["plain"]) == ("{1f3a}", "7")
    secret = held.limited["guest"].key
    assert held.limited == {
        "guest": LimitedKey(key=secret, lanes=("cortex", "embedder"), concurrent=2, tokens_per_day=200_000)
    }
    assert held.own, "or the first release's gateway would ask for no key at all"
    assert len({*held.every_client.values(), *held.own}) == 6
    assert fleet(given).keys("b").every_client == held.every_client


def test_a_revoked_key_does_not_return_with_its_name(fleet):
    first = fleet({"guest": GUEST}).keys("a").every_client
    fleet({}, save=False)
    assert fleet({"guest": GUEST}).keys("a").every_client == first
    fleet({})
    again = fleet({"guest": GUEST}).keys("a").every_client
    assert again["default"] == first["default"] and again["guest"] != first["guest"]


def test_show_prints_a_named_key(fleet, monkeypatch):
    made = fleet({"laptop": "one"}, {"laptop": "two", "guest": GUEST})
    monkeypatch.setattr(command, "load", lambda source: made)

    def show(*words):
        return CliRunner().invoke(command.show, words, catch_exceptions=False).stdout.strip()

    assert show("--client", "guest") == made.keys("b").limited["guest"].key
    assert show("b", "--client", "laptop") == "two"
    for name, says in (("laptop", "differs between a, b"), ("gest", "Did you mean 'guest'")):
        with pytest.raises(Failure, match=says):
            show("--client", name)


def test_pull_recovers_generated_client_keys(fleet, tmp_path):
    given = {"laptop": "typed", "guest": GUEST}
    held = {name: fleet(given).keys(name) for name in "ab"}
    keystore.path(tmp_path).unlink()
    command._adopt(fleet(given, save=False), held)
    assert keystore.read(tmp_path).clients.keys() == {"default", "guest"}
    assert fleet(given).keys("a") == held["a"]


def test_a_limit_may_be_written_with_underscores_but_a_key_may_not(tmp_path):
    (tmp_path / "hosts.yml").write_text("guest: {key: 1_000, tokens_per_day: 200_000}")
    variables = {"lobes_client_keys": {"guest": {"key": 1000, "tokens_per_day": 200_000}}}
    [problem] = misread_keys({"a": variables}, [str(tmp_path / "hosts.yml")])
    assert "lobes_client_keys.guest.key was read as a number" in problem


def holding(key, limited):
    return Keys(limited={"g": LimitedKey(key=key, concurrent=1)}) if limited else Keys(clients={"g": key})


@pytest.mark.parametrize(("was", "becomes"), [(True, True), (True, False), (False, True)])
def test_while_a_key_is_replaced_the_old_one_works_and_is_never_freed_of_its_limits(tmp_path, was, becomes):
    def in_transit(held, staged):
        catalog = SimpleNamespace(lanes={})
        deployment = SimpleNamespace(
            root=tmp_path, keys=lambda: held, open=lambda *_: staged, catalog=lambda _: catalog
        )
        return secrets.in_transit(deployment, "release", routed=False)

    during = in_transit(holding("old", was), holding("new", becomes))
    assert during.limited["g (replaced)"] == LimitedKey(key="old", concurrent=1)
    assert "old" not in during.clients.values() and during.every_client["g"] == "new"
    assert in_transit(during, holding("new", becomes)) == during
    assert in_transit(during, Keys()).every_client == {}
