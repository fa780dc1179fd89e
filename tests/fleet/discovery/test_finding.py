"""Which cluster the options and the files lead to, and what is said when there is none."""

import json
import socket
import sys
from pathlib import Path

import pytest

from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.discovery.cluster import Address, NoCluster, find_cluster
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.errors import InputError, RunError
from tests.fleet.cluster.deployment import filled_in
from tests.fleet.cluster.lab import ROOT
from tests.inprocess import run_cli

HEAD, WORKER = "127.0.0.2", "127.0.0.3"


@pytest.fixture(autouse=True)
def records(folder, monkeypatch):
    """Where Ray records clusters."""
    monkeypatch.setenv("RAY_TMPDIR", str(folder))
    (folder / "ray").mkdir()
    return folder / "ray"


def describe(state=None, head=HEAD):
    Path("cluster.yaml").write_text(filled_in(head, [WORKER]))
    if state:
        Path("ray/cluster-fleetsearch.state").write_text(json.dumps({head: {"state": state}}))


def find(**options):
    return find_cluster(FleetOptions(**options))


def test_the_unedited_file_is_local_mode_with_no_word_and_no_look_up(monkeypatch):
    Path("cluster.yaml").write_text((ROOT / "cluster.yaml").read_text())
    monkeypatch.delattr(socket, "gethostbyname")
    Path("ray/ray_current_cluster").write_text(f"{HEAD}:6379")
    assert find() == NoCluster(None)


@pytest.mark.parametrize("state", [None, "terminated"])
def test_a_cluster_that_is_not_up_is_local_mode_with_a_reason(state):
    describe(state)
    assert "is not up" in find().reason
    with pytest.raises(InputError, match=r"not an executable program; the cluster .* is not up"):
        Connection(FleetOptions(command="no-such-program"))


def test_the_machine_that_brought_it_up_tunnels_unless_told_otherwise():
    describe("running")
    found = find()
    assert (str(found.address), found.hosts) == (f"ray://{HEAD}:10001", (HEAD, WORKER))
    assert found.login.ssh_private_key == "/tmp/key"
    assert find(local=True) == NoCluster(None)
    assert find(address="other:1").hosts == ()


def test_the_tunnel_goes_to_the_heads_outer_address():
    describe("running")
    text = Path("cluster.yaml").read_text()
    Path("cluster.yaml").write_text(
        text.replace("  worker_ips", "  external_head_ip: a\n  worker_ips")
    )
    assert (find().address.host, find().hosts[0]) == ("a", HEAD)


def test_the_head_believes_only_its_own_ray(records):
    describe("running", head="127.0.0.1")
    assert "is not up" in find().reason
    (records / "ray_current_cluster").write_text(f"{WORKER}:6379")
    assert "is not up" in find().reason
    (records / "ray_current_cluster").write_text("127.0.0.1:6379")
    assert (str(find().address), find().login) == ("127.0.0.1:6379", None)


def test_the_script_finds_its_checkouts_file_from_any_folder(folder, records, monkeypatch):
    describe("running")
    monkeypatch.chdir(records)
    assert find() == NoCluster(None)
    monkeypatch.setattr(sys, "argv", [str(folder / "scripts/search.py")])
    assert find().hosts == (HEAD, WORKER)


def test_a_cloud_providers_file_points_to_address():
    Path("cluster.yaml").write_text(filled_in(HEAD).replace("type: local", "type: aws"))
    assert "--address" in find().reason


def test_an_unreadable_record_is_no_quiet_local_run(records):
    describe()
    (records / "cluster-fleetsearch.state").write_text("{")
    with pytest.raises(RunError, match="cannot tell"):
        find()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"", "Expected `object`"),
        (b"a: [\nb: }", "line 2"),
        (b"\xff\x00", "character"),
        (b"cluster_name: a", "provider"),
        (filled_in(HEAD).replace("worker_ips: []", "worker_ips: a").encode(), "worker_ips"),
        (filled_in(HEAD, [f"{WORKER} {HEAD}"]).encode(), "worker_ips"),
        (filled_in("-oProxyCommand=x").encode(), "head_ip"),
    ],
    ids=["empty", "syntax", "binary", "incomplete", "no list", "no comma", "an option"],
)
def test_a_malformed_file_gets_one_line(text, said):
    Path("cluster.yaml").write_bytes(text)
    with pytest.raises(InputError, match=rf"\Acluster.yaml: .*{said}.*--local\Z"):
        find()
    assert find(local=True) == NoCluster(None)


@pytest.mark.parametrize("text", ["ray://a.b:1", "a-b:6379", "[::1]:65535", "ray://[::1]:2"])
def test_addresses_are_read(text):
    assert str(Address.parse(text)) == text


# Given "local" or nothing, Ray would start a cluster of its own.
@pytest.mark.parametrize("text", ["local", "", "host", "http://a:8265", "a:65536", "a:0", "ray://"])
def test_other_addresses_are_refused(text, monkeypatch):
    with pytest.raises(InputError, match="--address is"):
        find(address=text)
    monkeypatch.setenv("RAY_ADDRESS", text or "local")
    with pytest.raises(InputError, match="--address is"):
        find(address="auto")


def test_auto_with_no_ray_is_an_error(monkeypatch):
    monkeypatch.setattr("ray._private.services.find_gcs_addresses", list)
    with pytest.raises(RunError, match="no Ray is running"):
        find(address="auto")


def test_ray_address_comes_after_the_options_and_before_the_file(monkeypatch):
    describe("running")
    monkeypatch.setenv("RAY_ADDRESS", "job:6379")
    assert (str(find().address), str(find(address="own:1").address)) == ("job:6379", "own:1")
    assert find(local=True) == NoCluster(None)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert find() == NoCluster(None)
    monkeypatch.setenv("RAY_ADDRESS", "")
    assert find().address.host == HEAD
    monkeypatch.setenv("RAY_ADDRESS", "http://dashboard:8265")
    with pytest.raises(InputError, match="RAY_ADDRESS is ray://"):
        find()


@pytest.mark.ray
@pytest.mark.parametrize(("scheme", "listening"), [("", False), ("ray://", False), ("", True)])
def test_an_address_that_does_not_answer_is_one_line(records, monkeypatch, scheme, listening):
    monkeypatch.setattr("fleetsearch.fleet.ray.join.ANSWER_S", 0.2)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listening:
            own.listen()
        address = f"{scheme}127.0.0.1:{own.getsockname()[1]}"
        done = run_cli("search", "--address", address, status=1)
    _, error = done.stderr.splitlines()
    assert error.startswith(f"error: the cluster at {address} does not answer (")
    assert list(records.iterdir()) == []
