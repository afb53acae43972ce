"""The network mode `nat`. The daemon, its veth pairs and its nftables rules live in a lab with no way out."""

import json
import signal

import pytest

from support import Sandbox, refused, wait_until
from support.lab import Lab

FETCH = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1], timeout=20)'"
DROPPING = (
    "nft 'add table inet theirs; add chain inet theirs pass { type filter hook forward priority 0; policy drop; }'"
)


@pytest.fixture
def lab(scratch):
    with Lab(scratch) as made:
        made.host.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
        yield made


@pytest.fixture
def nat_daemon(lab, start_daemon):
    return start_daemon("--pool", "0", profiles={"nat": {"network": {"mirrors": False}}}, **lab.options())


def pairs(lab):
    return [link["ifname"] for link in json.loads(lab.host.run("ip -json link")) if link["ifname"].startswith("sbx")]


def test_a_program_that_knows_no_proxy_reaches_public_hosts_by_name(nat_daemon, lab):
    boxes = [nat_daemon.connect().create(profile="nat") for _ in range(2)]
    for box in boxes:
        box.run(f"! env | grep -qi _proxy && {FETCH} https://origin.test/")
    assert [request["peer"][0] for request in lab.requests] == ["11.0.0.1"] * 2
    assert len(pairs(lab)) == 2
    for box in boxes:
        box.destroy()
    wait_until(lambda: not pairs(lab), "the veth pairs to vanish")


def test_both_sides_have_rules_against_the_host_and_all_that_is_not_public(nat_daemon, lab):
    box = nat_daemon.connect().create(profile="nat")
    with open(box.call("inspect")["cgroup"] + "/cgroup.procs") as processes:
        inside = lab.host.run(f"nsenter --net --target {int(processes.readline())} nft list ruleset")
    outside = lab.host.run("nft list ruleset")
    for rules in (inside, outside):
        assert all(closed in rules for closed in ("10.0.0.0/8", "169.254.0.0/16", "192.168.0.0/16"))
        assert "ip daddr @closed reject" in rules
    assert 'iifname "sbx*" reject' in outside.split("chain input")[1].split("}")[0]


def test_create_fails_clearly_until_the_operator_permits_forwarding(nat_daemon, lab):
    client = nat_daemon.connect()
    lab.host.run(f"echo 0 >/proc/sys/net/ipv4/ip_forward; {DROPPING}")
    with refused("unsupported", "net.ipv4.ip_forward=1"):
        client.create(profile="nat")
    lab.host.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
    with refused("unsupported", "table inet theirs drops"):
        client.create(profile="nat")

    lab.host.run("""for side in iifname oifname; do nft add rule inet theirs pass $side '"sbx*"' accept; done""")
    theirs = lab.host.run("nft list table inet theirs")
    client.create(profile="nat").run(f"{FETCH} http://origin.test/")
    assert lab.host.run("nft list table inet theirs") == theirs


def test_rules_on_hosts_are_refused_rather_than_ignored(lab, start_daemon):
    profile = {"network": {"mode": "nat"}, "rules": [{"host": "other.test", "action": "deny"}]}
    with refused("unsupported", "rules on 'host'"):
        start_daemon("--pool", "0", profiles={"net": profile}, **lab.options()).connect().create(profile="net")


def test_a_sandbox_keeps_its_route_and_dns_across_a_rollback(nat_daemon, lab):
    box = nat_daemon.connect().create(profile="nat")
    box.call("rollback", snapshot=box.call("snapshot")["snapshot"])
    box.run(f"{FETCH} http://origin.test/")
    wait_until(lambda: len(pairs(lab)) == 1, "the old veth pair to vanish")


def test_a_named_sandbox_keeps_its_route_and_dns_across_a_restart(nat_daemon):
    nat_daemon.connect().create(profile="nat", name="kept")
    nat_daemon.stop(signal.SIGKILL)
    nat_daemon.start()
    Sandbox(nat_daemon.connect(), "kept").run(f"{FETCH} http://origin.test/")
