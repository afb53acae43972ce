"""sbxctl run --cache, and the commands on caches."""

import json
import os
import subprocess
import time

import pytest

DAY = 86400


@pytest.fixture
def run(sbxctl):
    def run(script, *flags, cache="k:c", **options):
        return sbxctl("run", "--image", "minimal", "--cache", cache, *flags, "sh", "-ec", script, **options)

    return run


@pytest.fixture
def store(scratch):
    return scratch / ".cache/sbx/folders"


def keys(sbxctl, **options):
    return sbxctl("cache", "list", "-q", check=True, **options).stdout.split()


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_links_modes_times_and_holes_come_back_and_never_reach_the_host(run, store):
    listing = "cd c; find . -printf '%p %y %m %n %l %T@\\n' | sort; cat .bin/tool; stat -c '%s %b' sparse"
    first = run(
        "mkdir -p c/.bin c/pkg c/empty; echo code >c/pkg/cli; chmod 4755 c/pkg/cli; ln c/pkg/cli c/twin;"
        "ln -s ../pkg/cli c/.bin/tool; ln -s ../../packages/own c/workspace; ln -s /usr/bin/python3 c/python;"
        f"truncate -s 1G c/sparse; chmod 500 c/empty; {listing}",
        check=True,
    )
    second = run(listing, check=True)
    assert (second.stdout, first.stderr, second.stderr) == (first.stdout, "", "")
    assert "./twin f 4755 2" in second.stdout
    assert [(path.name, path.stat().st_mode) for path in store.iterdir()] == [("k.tree", 0o100600)]


def test_only_a_successful_run_saves_and_what_it_removed_stays_removed(run):
    run("mkdir c; touch c/a c/b", check=True)
    assert run("touch c/failed; exit 3").returncode == 3
    assert run("touch c/late; sleep 100", "--timeout", "200ms").returncode == 124
    assert run("ls c; rm c/a").stdout == "a\nb\n"
    assert run("ls c").stdout == "b\n"


def test_several_caches_and_a_path_in_a_copy_on_write_mount(run, scratch):
    (scratch / "src").mkdir()
    flags = ("--profile", "ci", "-v", "src:/src:cow", "-w", "/src", "--cache", "other:/var/x/y/")
    run("mkdir -p c /var/x/y; echo 1 >c/a; echo 2 >/var/x/y/a", *flags, check=True)
    assert run("cat /src/c/a /var/x/y/a", *flags).stdout == "1\n2\n"
    assert not any((scratch / "src").iterdir())


def test_the_user_of_a_run_can_write_to_its_cache(run):
    script = "mkdir -p /tmp/up/c/d /tmp/up/beside; cd /tmp/up/c; echo x >>d/a; cat d/a; stat -c %U:%G d/a"
    run(script, "--user", "nobody", cache="k:/tmp/up/c", check=True)
    assert run(script, "--user", "nobody", cache="k:/tmp/up/c").stdout == "x\nx\nnobody:nogroup\n"


def test_so_can_the_user_that_an_image_names(sbxctl, sandbox):
    sandbox.write("/.sbx-image", "user: 7:8\n")
    start = ("--snapshot", sandbox.call("snapshot", temporary=True)["snapshot"])
    command = ("run", *start, "--cache", "k:/tmp/c", "sh", "-ec", "mkdir -p /tmp/c; id -u >>/tmp/c/a; cat /tmp/c/a")
    assert [sbxctl(*command, check=True).stdout for _ in range(2)] == ["7\n", "7\n7\n"]


def test_each_owner_has_caches_of_their_own(run, sbxctl, daemon, scratch):
    member = daemon.member(2001)
    run("mkdir c; touch c/roots", check=True)
    assert "Permission denied" in run("true", user=member).stderr

    theirs = {"XDG_CACHE_HOME": str(scratch / "theirs")}
    assert run("mkdir c; ls c", user=member, env=theirs, check=True).stdout == ""
    refusal = run("true", env=theirs)
    assert refusal.returncode == 125 and "others can change the caches" in refusal.stderr


def test_the_least_recently_used_go_when_the_cap_is_reached(run, sbxctl, store):
    small = {"SBX_CACHE_SIZE": "250K"}
    fill = "mkdir -p c; head -c 100K /dev/urandom >c/a"
    run(fill, cache="a:c", env=small)
    run(fill, cache="b:c", env=small)
    age(store / "a.tree", 60)
    age(store / "b.tree", 30)
    run("false", cache="a:c", env=small)
    run(fill, cache="c:c", env=small)
    assert keys(sbxctl) == ["c", "a"]


def test_a_folder_over_the_cap_is_not_saved_and_costs_nothing(run, store):
    run("mkdir c; echo old >c/a", check=True)
    result = run("head -c 5M /dev/zero >c/a", env={"SBX_CACHE_SIZE": "1M"}, check=True)
    assert "the cache 'k' was not saved" in result.stderr and "SBX_CACHE_SIZE" in result.stderr
    assert os.listdir(store) == ["k.tree"]
    assert run("cat c/a").stdout == "old\n"


def test_old_caches_and_abandoned_drafts_are_evicted(run, store):
    run("mkdir c d", "--cache", "young:d", check=True)
    for name in (".draft-dead", ".draft-live", "foreign"):
        (store / name).touch()
    for name, days in {"k.tree": 8, "young.tree": 6, ".draft-dead": 1, "foreign": 100}.items():
        age(store / name, days * DAY)
    assert run("test -d c").returncode == 1
    assert sorted(os.listdir(store)) == [".draft-live", "foreign", "young.tree"]
    run("false", env={"SBX_CACHE_AGE": "5d"})
    assert not (store / "young.tree").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-3000], lambda data: b"rubbish" * 100000])
def test_a_damaged_cache_is_left_out_whole_and_then_replaced(run, store, damage):
    run("mkdir c d; for n in $(seq 100); do echo $n >c/$n; done", "--cache", "sound:d", check=True)
    (store / "k.tree").write_bytes(damage((store / "k.tree").read_bytes()))
    result = run("test -d d; mkdir c; touch c/new", "--cache", "sound:d", "--name", "kept", "--rm", check=True)
    assert "running without the cache 'k'" in result.stderr
    assert run("ls c").stdout == "new\n"


@pytest.mark.parametrize("script", ["true", "touch c"])
def test_a_path_that_is_no_folder_is_told_and_fails_no_run(run, sbxctl, script):
    assert "the cache 'k' was not saved" in run(script, check=True).stderr
    assert keys(sbxctl) == []


def test_concurrent_runs_each_see_the_whole_of_one_earlier_run(sbxctl, store):
    script = "mkdir -p c; cat c/* 2>/dev/null | sort | uniq -c; for n in $(seq 50); do echo $0 >c/$n; done"
    command = ("run", "--image", "minimal", "--cache", "k:c", "sh", "-c", script)
    sbxctl(*command, "first", check=True)
    for _ in range(2):
        runs = [sbxctl.start(*command, number, stderr=subprocess.STDOUT) for number in range(6)]
        for process in runs:
            count, _writer = process.communicate()[0].split()
            assert (process.returncode, count) == (0, "50")
    assert os.listdir(store) == ["k.tree"]


def test_caches_are_listed_and_removed_without_a_daemon(run, sbxctl, store, scratch):
    key = "npm-" + "f" * 64
    offline = {"env": {"SBX_SOCKET": str(scratch / "none.sock")}}
    run("mkdir c", cache=f"{key}:c", check=True)
    age(store / f"{key}.tree", 2 * DAY)
    assert sbxctl("cache", "list", **offline).stdout.split()[-2:] == ["2d", "ago"]
    (row,) = json.loads(sbxctl("cache", "list", "--json", **offline).stdout)["caches"]
    assert (row["key"], row["size_bytes"]) == (key, (store / f"{key}.tree").stat().st_size)

    (store.parent / "above.tree").touch()
    result = sbxctl("cache", "remove", "missing", "../above", key, **offline)
    assert (result.returncode, result.stdout) == (1, f"{key}\n")
    assert "no cache 'missing'" in result.stderr and (store.parent / "above.tree").exists()
    assert sbxctl("cache", "rm", "-f", key, **offline).returncode == 0


@pytest.mark.parametrize(
    "cache, flags, env, complaint",
    [
        ("npm", [], {}, "write KEY:PATH"),
        ("npm:", [], {}, "write KEY:PATH"),
        ("../k:c", [], {}, "a cache's key must be"),
        ("k" * 201 + ":c", [], {}, "1 to 200 letters"),
        ("k:~/.npm", [], {}, "write the path out"),
        ("k:c", ["--cache", "k:d"], {}, "a key of its own"),
        ("k:c", [f"--cache={n}:d" for n in range(16)], {}, "at most 16 caches"),
        ("k:c", [], {"SBX_CACHE_SIZE": "lots"}, "SBX_CACHE_SIZE"),
    ],
)
def test_a_wrong_cache_is_refused_before_the_run(run, cache, flags, env, complaint):
    result = run("echo ran", *flags, cache=cache, env=env)
    assert (result.returncode, result.stdout) == (125, "") and complaint in result.stderr
