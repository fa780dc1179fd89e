"""`--out` and `--merge`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

import fleetsearch
from fleetsearch.records.audit import Audit
from fleetsearch.records.json_text import to_json
from tests.commands.audit.fleets import Traits, audit_of, codes, verdicts
from tests.inprocess import in_process

GOOD = Traits()
BROKEN = Traits(model={"faults": [{"do": 222, "open": True}]})
pytestmark = pytest.mark.usefixtures("folder")


def gauges(name):
    families = text_string_to_metric_families(Path("a.prom").read_text())
    return [s for each in families for s in each.samples if s.name == f"fleetsearch_audit_{name}"]


def values(name):
    return [each.value for each in gauges(name)]


def test_the_files_hold_the_audit_with_its_time_and_codes():
    audit = audit_of([GOOD, GOOD, Traits(speed=0.5)], out=["a.json", "a.prom"])
    assert to_json(msgspec.json.decode(Path("a.json").read_text(), type=Audit)) == to_json(audit)
    assert (values("passed"), values("complete"), values("card_passed")) == ([0], [1], [1, 1, 0])
    assert values("start_timestamp_seconds") == [audit.started] < [audit.finished]
    assert values("card_operations_per_second")[0] == pytest.approx(audit.cards[0].tflops * 1e12)
    (failure,) = [each.labels for each in gauges("finding") if each.labels["grade"] == "fail"]
    assert (failure["code"], failure["uuid"]) == ("rate_below_peers", "GPU-modelled-2")
    audit_of([GOOD], out=["a.json", "a.prom"])
    assert (values("passed"), values("card_passed")) == ([1], [1])
    assert sorted(path.name for path in Path().iterdir()) == ["a.json", "a.prom"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_promtool_accepts_every_kind_of_file():
    odd = Traits(speed=0.5, device={"host": 'a"b\\c\nd} 1', "model": "é{x=1}"})
    before = audit_of([GOOD, odd, GOOD], out="a.prom")
    texts = [Path("a.prom").read_text()]
    audit_of([GOOD, odd], out="a.prom", baseline=before)
    texts.append(Path("a.prom").read_text())
    with pytest.raises(fleetsearch.RunError):
        audit_of([BROKEN] * 2, out="a.prom")
    for text in *texts, Path("a.prom").read_text():
        done = subprocess.run(
            ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b"")
    assert odd.device["host"] in [each.labels["host"] for each in gauges("card_sm_clock_hertz")]


@pytest.mark.parametrize(
    ("cards", "options", "error"),
    [
        ([BROKEN], {}, fleetsearch.RunError),
        ([GOOD], {"baseline": "absent"}, fleetsearch.InputError),
        ([GOOD], {"expect": 0}, fleetsearch.InputError),
        ([Traits(model={"faults": [{"do": 2, "m": [32]}]})], {}, None),
    ],
)
def test_a_failed_run_takes_nothing_away_and_leaves_no_pass(cards, options, error):
    files = {"out": ["a.json", "a.prom"]}
    first = audit_of([GOOD, GOOD], **files)
    whole, rates = Path("a.json").read_text(), values("card_operations_per_second")
    if error:
        with pytest.raises(error):
            audit_of(cards, **files, **options)
    else:
        assert not audit_of(cards, **files).passed
    assert Path("a.json").read_text() == whole
    assert (values("passed"), set(values("card_passed"))) == ([0], {0})
    assert values("card_operations_per_second") == rates
    assert values("card_measured_timestamp_seconds") == [first.started] * 2
    assert Path("a.unfinished.json").exists() == (error is not fleetsearch.InputError)
    audit_of([GOOD], **files)
    assert (values("passed"), Path("a.unfinished.json").exists()) == ([1], False)


def test_a_database_that_fails_at_the_end_leaves_no_pass(monkeypatch):
    def full(_):
        raise fleetsearch.RunError("the disk is full")

    close = fleetsearch.storage.writer.Writer.close
    monkeypatch.setattr("fleetsearch.storage.writer.Writer.close", lambda w: full(close(w)))
    with pytest.raises(fleetsearch.RunError) as raised:
        audit_of([GOOD], out=["a.json", "a.prom"])
    written = json.loads(Path("a.json").read_text())
    assert (written["passed"], values("passed"), raised.value.results.passed) == (False, [0], False)
    assert written["cards"][0]["tflops"]


def hosts_of(*fleets, **options):
    names = [f"host{number}.json" for number in range(len(fleets))]
    for number, cards in enumerate(fleets):
        audit_of(cards, first=8 * number, out=names[number], **options)
    return names


def test_peers_and_bits_are_compared_across_hosts_and_the_result_is_stored(cli):
    names = hosts_of([GOOD] * 2, [Traits(speed=0.85)] * 2, [Traits(flip=[0, 0])], [GOOD])
    assert all(json.loads(Path(name).read_text())["passed"] for name in names)
    done = cli(
        "audit", "--merge", *names, "--name", "all", "--expect", 7, "--out", "a.prom", status=1
    )
    assert "The audit did not pass: 1 missing, 3 fail, 3 pass." in done.stdout
    cards = fleetsearch.export("all")
    assert list(cards.verdict) == ["pass", "pass", "fail", "fail", "fail", "pass"]
    assert "differ from those of 5 like cards" in cards.reasons[4]
    assert "host2" in Path(fleetsearch.report("all")).read_text()
    assert values("card_passed") == [1, 1, 0, 0, 0, 1]


def test_a_merge_gives_the_verdicts_of_one_audit_of_all():
    cards = [GOOD] * 7 + [Traits(speed=0.93), Traits(bandwidth=0.8), Traits(nan_runs=[9]), GOOD]
    whole, merged = audit_of(cards), fleetsearch.audit(merge=hosts_of(cards[:8], cards[8:]))
    assert [card.reasons for card in merged.cards] == [card.reasons for card in whole.cards]


def test_a_merge_breaks_a_hosts_tie_but_forgives_nothing_that_its_options_found():
    tie = fleetsearch.audit(merge=hosts_of([GOOD, Traits(flip=[0, 0])], [GOOD]))
    assert verdicts(tie) == ["pass", "fail", "pass"]
    strict = fleetsearch.audit(merge=hosts_of([GOOD], [GOOD] * 2, expect=2, min_tflops=1))
    assert (verdicts(strict), codes(strict)) == (["fail"] * 3, {"too_few_cards"})
    assert strict.findings[0] == "host0.json: Found 1 of the 2 cards expected"


def test_a_host_that_fails_strictly_against_its_baseline_fails_a_strict_merge():
    other_model = audit_of([Traits(device={"model": "Other"})])
    (name,) = hosts_of([GOOD], baseline=other_model, strict=True)
    assert not json.loads(Path(name).read_text())["passed"]
    merged = fleetsearch.audit(merge=name, strict=True)
    assert (merged.passed, codes(merged.cards[0])) == (False, {"baseline_unlike"})


def test_a_host_with_no_gpu_fails_the_merge(monkeypatch):
    monkeypatch.setattr("fleetsearch.fleet.discovery.machine.local_gpus", list)
    fleetsearch.audit(local=True, out="bare.json")
    merged = fleetsearch.audit(merge=["bare.json", *hosts_of([GOOD])])
    assert (merged.passed, codes(merged), verdicts(merged)) == (False, {"no_gpu"}, ["pass"])


def test_a_merge_is_held_to_the_last_one_that_passed():
    shared = {"storage": "sqlite:///fleetsearch.db"}  # the hosts' audits are there too
    first = fleetsearch.audit(merge=hosts_of([GOOD], [GOOD], [GOOD], **shared), baseline="last")
    assert (first.passed, first.settings.get("baseline")) == (True, None)
    slower = hosts_of([Traits(speed=0.88)], [Traits(speed=0.88)], **shared)
    second = fleetsearch.audit(merge=slower, baseline="last")
    assert (second.settings["baseline"], verdicts(second)) == (first.study, ["fail"] * 2)
    assert [each.device.host for each in second.missing] == ["host2"]
    with pytest.raises(fleetsearch.InputError, match="other shapes"):
        fleetsearch.audit(merge=hosts_of([GOOD], shapes=[(8, 8, 8)]), baseline=first)


@pytest.fixture(scope="module")
def documents():
    with in_process():
        return [to_json(audit_of([GOOD], first=8 * number)) for number in range(3)]


def written(documents, spoil):
    last = json.loads(documents[-1])
    text = spoil(last)
    for name, each in zip("abc", [*documents[:-1], text or json.dumps(last)], strict=True):
        Path(f"{name}.json").write_text(each)
    return ["a.json", "b.json", "c.json"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda audit: json.dumps(audit)[:900], "c.json is not an audit"),
        (lambda audit: "[]", "c.json is not an audit"),
        (lambda audit: audit.update(format=99), "c.json has format 99"),
        (lambda audit: audit["cards"][0].update(tflops=9), "c.json is damaged"),
        (lambda audit: audit["cards"][0].update(rounds_gbs=[0, 2000]), "c.json is damaged"),
        (lambda audit: audit.update(shapes={}), "c.json is damaged"),
        (
            lambda audit: audit["cards"][0]["device"].update(uuid="GPU-modelled-0"),
            "GPU-modelled-0 is in both a.json and c.json",
        ),
        (lambda audit: audit.update(backend="cpu"), "c.json cannot .* backend is cpu"),
        (lambda audit: audit.update(load_s=60), "c.json cannot .* load is 60 s, not 0.3 s"),
        (lambda audit: audit["settings"].update(command="x"), "c.json cannot .* --command"),
        (lambda audit: audit["cards"][0]["device"].update(dtype="fp8"), "c.json cannot .* type"),
        (lambda audit: audit.update(shapes={"Modelled GPU": [[1, 1, 1]]}), "c.json .* shapes"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(documents, spoil, words):
    with pytest.raises(fleetsearch.InputError, match=words):
        fleetsearch.audit(merge=written(documents, spoil))
    assert not Path("fleetsearch.db").exists()


def test_every_bad_file_is_named_at_once(documents):
    names = [*written(documents, lambda _: None), "a.json", "absent.json", "."]
    with pytest.raises(fleetsearch.InputError, match=r"twice; absent.json cannot.*; \. cannot"):
        fleetsearch.audit(merge=names)


def test_last_nights_file_among_tonights_warns(documents):
    names = written(documents, lambda audit: audit.update(started=audit["started"] - 86400))
    assert (
        "c.json is 24 hours older than the newest file" in fleetsearch.audit(merge=names).findings
    )


def leaves(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(each, dict | list) and key not in ("timeline", "covered"):
            yield from leaves(each)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6), st.sampled_from([None, 0, -1, 1e308, "", [], {}]))
def test_no_one_spoilt_value_crashes_the_judging(documents, place, value):
    from fleetsearch.commands.audit import merge
    from fleetsearch.commands.audit.verdicts.evidence import Standards
    from fleetsearch.commands.audit.verdicts.judge import judge

    def spoil(audit):
        places = list(leaves(audit))
        holder, key = places[place % len(places)]
        holder[key] = value

    try:
        audits, problem = merge.read_audits(list(map(Path, written(documents, spoil)))), "c.json"
    except fleetsearch.InputError as error:
        audits, problem = {}, str(error)
    assert "c.json" in problem
    if audits:
        draft, known = merge.merged(audits, Audit(False, []))
        assert verdicts(judge(draft, Standards(), known)).count("pass") >= 2


@pytest.mark.exhaustive
def test_a_merge_needs_no_ray_and_no_gpu_library(documents):
    names = written(documents, lambda _: None)
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["ray", "numba", "cuda", "torch"]))
import fleetsearch
assert len(fleetsearch.audit(merge={names}).cards) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
