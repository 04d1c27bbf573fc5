"""Backups and restores of one namespace or one queue, and what a restore never brings back."""

import pytest

from support.cli import INCOMPLETE, NOT_FOUND, USAGE, Cli
from support.client import ConnectionEnded
from support.manifests import ANYTHING, profile, queue

NAMESPACES = ["shop", "billing"]
LOGINS = [it for ns in NAMESPACES for it in profile("app", ns, publish=ANYTHING, consume=ANYTHING)]
QUEUES = [queue(name, ns) for ns in NAMESPACES for name in ("a", "b")]


def admin(broker):
    return Cli(broker, MOORLINE_TOKEN_FILE=broker.data_dir / "admin-token")


def depths(broker):
    return {f"{it['namespace']}/{it['name']}": it["messages"] for it in broker.queues() if it["messages"]}


@pytest.fixture
def full(start_broker):
    broker = start_broker(*LOGINS, *QUEUES)
    for namespace in NAMESPACES:
        for name in ("a", "b"):
            broker.connect(f"app@{namespace}").send(name, 1, 2, 3)
    return broker


@pytest.fixture
def file(full, tmp_path):
    """A backup of all, since which one message of each queue has been consumed."""
    admin(full)("backup", tmp_path / "backup")
    for namespace in NAMESPACES:
        for name in ("a", "b"):
            receiver = full.connect(f"app@{namespace}").receiver(name)
            receiver.take(1)
            receiver.close()
    return tmp_path / "backup"


@pytest.mark.parametrize(("flags", "names"), [((), ["shop/a", "shop/b"]), (("--queue", "b"), ["shop/b"])])
def test_a_restore_adds_only_to_what_it_names_and_a_dry_run_says_the_same(full, file, flags, names):
    cli, before = admin(full), depths(full)
    planned = cli.json("restore", file, "-n", "shop", *flags, "--dry-run")
    assert (planned["byQueue"], planned["alreadyThere"], depths(full)) == (
        dict.fromkeys(names, 1),
        2 * len(names),
        before,
    )
    assert cli.json("restore", file, "-n", "shop", *flags) == planned
    assert depths(full) == before | dict.fromkeys(names, 3)


def test_a_backup_of_one_namespace_has_nothing_of_another(full, start_broker, tmp_path):
    file, empty = tmp_path / "backup", start_broker()
    assert "of the namespace billing alone" in admin(full)("backup", file, "-n", "billing").text
    assert b"shop" not in file.read_bytes()
    assert (
        "Would restore 2 resources, 2 queues and subscriptions, and 6" in Cli(empty)("restore", file, "--dry-run").text
    )
    assert empty.queues() == []
    Cli(empty)("restore", file)
    assert depths(empty) == {"billing/a": 3, "billing/b": 3}


def test_a_slip_in_a_name_is_an_error_and_no_flag_is_ignored(full, file, tmp_path):
    cli = admin(full)
    assert "nothing in the namespace" in cli("backup", tmp_path / "other", "-n", "shopp", exits=NOT_FOUND).err
    assert "nothing of shop/c" in cli("restore", file, "-n", "shop", "--queue", "c", exits=NOT_FOUND).err
    for flags in (["--queue", "a"], ["--check", "-n", "shop"], ["--check", "--url", "http://127.0.0.1:1"]):
        cli("restore", file, *flags, exits=USAGE)
    for command in (
        ["list", "members", "-n", "shop"],
        ["describe", "member", "moorline-0", "-A"],
        ["explain", "a", "-A"],
    ):
        cli(*command, exits=USAGE)


def test_a_restore_revives_no_login(full, file):
    full.apply(*LOGINS[:2], *QUEUES)
    assert "Left out: ClientProfile billing/app" in admin(full)("restore", file).text
    with pytest.raises(ConnectionEnded):
        full.connect("app@billing")


def test_a_backup_goes_on_past_a_group_without_a_leader_and_spares_the_earlier_one(
    make_cluster, start_broker, tmp_path
):
    cluster, file = make_cluster(queue("safe"), queue("alone", initialMemberCount=1)).start(), tmp_path / "backup"
    home = cluster.leader_of("alone")
    survivor = cluster.others(home)[0]
    for name in ("safe", "alone"):
        survivor.connect().send(name, name)
    Cli(survivor)("backup", file)
    assert Cli(survivor).json("restore", file, "--dry-run")["alreadyThere"] == 2
    earlier = file.read_bytes()
    home.kill()
    survivor.connect().send("safe", "later")
    assert "had no leader: default/alone" in Cli(survivor)("backup", file, exits=INCOMPLETE).err
    assert file.read_bytes() == earlier

    other = start_broker()
    assert "default/alone" in Cli(other)("restore", f"{file}.incomplete", exits=INCOMPLETE).err
    assert depths(other) == {"default/safe": 2}


def test_a_namespaces_backup_replaces_none_that_has_others(start_broker, tmp_path):
    cli = Cli(start_broker(queue("q"), queue("q", "shop")))
    cli("backup", tmp_path / "all")
    whole = (tmp_path / "all").read_bytes()
    cli("backup", tmp_path / "all", "-n", "shop", exits=USAGE)
    assert (tmp_path / "all").read_bytes() == whole
    for _ in range(2):
        cli("backup", tmp_path / "shop", "-n", "shop")
