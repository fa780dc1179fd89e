"""The real `ray up` over sshd. The tests are one cluster's life, and run in this order."""

import re

import pytest

from fleetsearch.backends.cuda_extra import local_extra
from tests.fleet.cluster import deployment
from tests.fleet.cluster.deployment import Driver, hurry, steer
from tests.fleet.cluster.lab import Lab, obstacle, until

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

SEARCH = "python scripts/search.py --backend cards:Cards --sampler random --json"
QUICK = f"{SEARCH} --trials 2 --no-confirm"
CARDS = ["GPU-head-0", "GPU-worker-0", "GPU-worker-1"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if reason := obstacle():
        pytest.skip(reason)
    with Lab() as lab:
        lab.build(tmp_path_factory.mktemp("lab"))
        checkout = deployment.prepare(lab)

        assert "YOUR_KEY" in lab.laptop.run("ray up -y cluster.yaml", status=1).stderr
        assert lab.laptop.counter("Ip", "OutRequests") == 0, "the unedited file dialled"

        for private in ".venv/x", ".git/x", "fleetsearch.db", "scripts/fleetsearch.db-wal":
            (checkout / private).parent.mkdir(exist_ok=True)
            (checkout / private).touch()
        text = deployment.filled_in(lab.head.address, [lab.worker.address])
        (checkout / "cluster.yaml").write_text(text)
        lab.unplug(lab.worker)
        lab.laptop.run("ray up -y cluster.yaml")
        with (checkout / "fleetsearch/__init__.py").open("a") as file:
            file.write('EDITION = "edited"\n')
        deployment.add_backend(lab.head.home / "fleetsearch-cluster")
        lab.head.folder = "fleetsearch-cluster"
        yield lab


@pytest.fixture
def whole(lab):
    lab.plug(lab.worker)
    for host in lab.hosts:
        steer(host)
    return lab


def states(study):
    return {card["device"]["uuid"]: card["state"] for card in study["cards"]}


def cards_at_work(log):
    return {run["card"] for run in log() if run["shape"]}


def test_the_laptop_waits_for_the_worker_and_survives_faults_through_ray_client(lab):
    steer(lab.head, [{"do": 214, "times": 1}], slow=True)  # an uncorrectable ECC error
    rules = [{"do": "hang", "card": [0], "times": 1}, {"do": "segfault", "card": [1], "times": 1}]
    log = steer(lab.worker, rules, slow=True)
    options = "--trials 30 --wait 600 --trial-timeout 15 --reset-command 'touch /tmp/reset'"
    driver = Driver(lab.laptop, f"{SEARCH} {options}")
    driver.until_said(f"waiting up to 600 s for {lab.worker.address}")
    lab.plug(lab.worker)
    driver.until(lambda: cards_at_work(log) == {0, 1})
    hurry(lab.head, lab.worker)
    (study,) = driver.finish()["studies"]

    assert (study["trials"], states(study)) == (30, dict.fromkeys(CARDS, "ready"))
    faults = {(each["card"], each["fault"]["kind"]) for each in study["faults"]}
    assert faults == set(zip(CARDS, ("hardware", "hang", "lost worker"), strict=True))
    assert [host.name for host in lab.hosts if (host.tmp / "reset").exists()] == ["head"]
    assert not [line for line in lab.worker.processes() if "sleep(600)" in line]
    assert study["info"]["model"] == "Card, edited code"
    assert (lab.laptop.home / "checkout/fleetsearch.db").stat().st_size
    assert lab.laptop.processes() == []
    for host in lab.head, lab.worker:
        copy = host.home / "fleetsearch-cluster"
        assert "EDITION" not in (copy / "fleetsearch/__init__.py").read_text()
        assert [*copy.rglob("*.db*"), *copy.rglob(".venv"), *copy.rglob(".git")] == []


@pytest.mark.skipif(bool(local_extra()), reason="the declared GPUs would be real")
def test_with_no_options_it_goes_to_every_gpu_and_names_what_the_hosts_lack(whole):
    error = whole.laptop.run("python scripts/search.py", status=1).stderr.splitlines()[-1]
    assert re.match(
        r"error: no device is left: head:0, worker:0, worker:1 stopped: .*install", error
    )


def test_an_address_needs_the_token_and_takes_only_free_gpus(whole):
    address = f"--address {whole.head.address}:6379"
    refused = whole.laptop.run(f"RAY_AUTH_TOKEN=wrong {QUICK} {address}", status=1)
    assert "lacks its token" in refused.stderr.splitlines()[-1]

    hold = (
        "import ray, time; ray.init('auto'); "
        "group = ray.util.placement_group([{'GPU': 1, 'node:__internal_head__': 0.01}]); "
        "group.wait(300); open('/tmp/held', 'w'); time.sleep(600)"
    )
    other_job = Driver(whole.head, f'python -c "{hold}"')
    other_job.until((whole.head.tmp / "held").exists)
    (study,) = Driver(whole.laptop, f"{QUICK} {address}").finish()["studies"]
    other_job.kill()
    assert {uuid for uuid, state in states(study).items() if state == "ready"} == {*CARDS[1:]}


def test_a_search_outlives_a_lost_worker_takes_it_back_and_finishes_without_it(whole):
    steer(whole.head, slow=True)
    log = steer(whole.worker, slow=True)
    driver = Driver(whole.laptop, f"{SEARCH} --trials 200")
    driver.until(lambda: cards_at_work(log) == {0, 1})
    whole.unplug(whole.worker)
    driver.until_said(" is lost: ", times=2)

    before = {run["pid"] for run in log()}
    whole.plug(whole.worker)
    driver.until(
        lambda: cards_at_work(lambda: [r for r in log() if r["pid"] not in before]) == {0, 1}
    )
    whole.unplug(whole.worker)
    hurry(whole.head)
    (study,) = driver.finish()["studies"]

    assert (study["trials"], study["failed_trials"]) == (200, 0)
    assert states(study) == dict(zip(CARDS, ("ready", "lost", "lost"), strict=True))
    assert {each["card"] for each in study["faults"]} <= set(CARDS[1:])
    assert study["headline"]["burst"]["card_name"] == "head:0"


def test_the_head_goes_on_without_a_host_and_takes_it_in_when_it_joins(lab):
    lab.unplug(lab.worker)
    audit = Driver(lab.head, "fleetsearch audit --backend cards:Cards --wait 1 --json")
    assert f"{lab.worker.address} did not join" in str(audit.finish(status=1))

    steer(lab.head, slow=True)
    log = steer(lab.worker, slow=True)
    driver = Driver(lab.head, f"{SEARCH} --trials 100 --wait 1 --no-confirm")
    driver.until_said(f"going on without {lab.worker.address}")
    lab.plug(lab.worker)
    driver.until(lambda: cards_at_work(log) == {0, 1})
    hurry(lab.head, lab.worker)
    (study,) = driver.finish()["studies"]
    assert (study["trials"], states(study)) == (100, dict.fromkeys(CARDS, "ready"))
    assert study["info"]["model"] == "Card, installed code"


def test_a_killed_driver_leaves_no_tunnel_and_no_worker_and_a_silent_head_is_an_error(whole):
    steer(whole.head, slow=True)
    log = steer(whole.worker, slow=True)
    driver = Driver(whole.laptop, f"{SEARCH} --trials 500")
    driver.until(lambda: cards_at_work(log) == {0, 1})
    assert [line for line in whole.laptop.processes() if line.startswith("ssh ")]
    driver.kill()
    until(lambda: not whole.laptop.processes(), whole.laptop.processes)

    whole.unplug(whole.laptop)
    silent = whole.laptop.run(QUICK, status=1).stderr
    whole.plug(whole.laptop)
    assert re.search("error: the cluster of cluster.yaml .* does not answer .* --local", silent)

    workers = ",".join({str(run["pid"]) for run in log()})
    left = f"ps -o pid=,args= -p {workers} || true"
    until(lambda: not whole.worker.run(left).stdout, whole.worker.processes)


def test_ray_down_leaves_nothing_running_and_nothing_was_sent_outside(whole):
    log = steer(whole.worker, slow=True)
    driver = Driver(whole.laptop, f"{SEARCH} --trials 100000")
    driver.until(lambda: cards_at_work(log))
    whole.laptop.run("ray down -y cluster.yaml")
    driver.finish(status=1)
    assert re.search(r"\nerror: .*(was lost|no device is left)", driver.errors.read_text())
    assert not list(whole.laptop.tmp.glob("ray/session*")), "the driver started a Ray of its own"
    for host in whole.hosts:
        until(lambda host=host: not host.processes(), host.processes)

    said = whole.laptop.run(f"{QUICK} --slots 1").stderr
    assert "is not up (`ray up cluster.yaml` starts it): running on this machine" in said
    for host in whole.head, whole.worker:  # only local mode looks for the program, and fails early
        host.folder = "fleetsearch-cluster"
        assert "is not up" in host.run("fleetsearch search --command absent", status=2).stderr

    assert_nothing_was_sent_outside(whole)


def test_a_submitted_job_uses_its_cluster(whole):
    head = whole.head
    assert (head.home / "ray_bootstrap_config.yaml").exists()  # or the dashboard would call out
    (head.home / "job").mkdir()
    deployment.add_backend(head.home / "job")
    head.run(
        "RAY_USAGE_STATS_REPORT_URL=disabled python -m fleetsearch.fleet.start_node ray start "
        f"--head --node-ip-address={head.address} --disable-usage-stats "
        "--object-store-memory=200000000 >/tmp/started 2>&1"
    )
    submit = "ray job submit --address http://127.0.0.1:8265 --working-dir ~/job"
    said = head.run(f"{submit} -- fleetsearch doctor --backend cards:Cards").stdout
    head.run("ray stop")
    assert f"joining the cluster at {head.address}:6379" in said
    assert "GPU-head-0" in said
    assert_nothing_was_sent_outside(whole)


def assert_nothing_was_sent_outside(whole):
    # An attempt on any other address finds no route, and a look-up of any name reaches the switch.
    assert [host.counter("Ip", "OutNoRoutes") for host in whole.hosts] == [0, 0, 0]
    assert whole.switch.counter("Ip", "InDelivers") == 0
