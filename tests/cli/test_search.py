import json
import os
import pty
import subprocess
import sys

import pytest

import fleetsearch
from fleetsearch.records.study import Verdict
from tests.conftest import ROOT
from tests.modelled import BACKEND


@pytest.mark.ray
def test_the_script_measures_the_cpu_and_says_so(folder):
    arguments = [
        "--backend",
        "cpu",
        "--m",
        "32:128:32",
        "--n",
        "64,96",
        "--k",
        "64",
        "--peak",
        "10",
    ]
    command = [sys.executable, ROOT / "scripts" / "search.py", *arguments, "--trials", "99"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    study = fleetsearch.load_study()
    assert len(study.measurements) == 8
    assert all(each.checked for each in study.measurements)
    for text in (
        "CPU, not a GPU",
        "Burst:",
        "Sustained:",
        f"at {study.headline.burst.measurement.shape}",
    ):
        assert text in done.stdout
    assert f"{study.headline.burst.tflops / 10:.1%} of 10.00" in done.stdout
    assert f"fleetsearch report --study {study.name}" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_terminal_shows_each_devices_state(model):
    model(sleep_s=0.05)
    ours, theirs = pty.openpty()
    search = ["search", "--backend", BACKEND, "--slots", "2", "--trials", "30", "--no-confirm"]
    command, shown = [sys.executable, "-m", "tests.inprocess", *search], b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=environment) as driver:
        os.close(theirs)
        with pytest.raises(OSError), open(ours, "rb", 0) as screen:  # noqa: PT011, PT012
            while True:
                shown += screen.read(4096)
    assert driver.returncode == 0
    assert all(
        text in shown for text in (b"/30 trials, best so far", b":0  running", b":1  ", b"\x1b[")
    )


def test_each_run_is_a_new_study_and_the_time_limit_ends_it(model, cli):
    model(sleep_s=0.05)
    runs = [cli("search", "--backend", BACKEND, "--time", 1, "--json") for _ in range(2)]
    first, second = (json.loads(done.stdout)["studies"][0] for done in runs)
    assert first["name"] != second["name"]
    assert second["stop_reason"] == "the time was up"
    assert second["headline"]["burst"]["share_of_peak"] is None


def test_the_sustained_objective_scores_the_throttled_rate(model):
    settings = model(power_loss=0.2)
    (study,) = fleetsearch.search(backend=BACKEND, objective="sustained", trials=4)
    for each in study.measurements:
        assert each.tflops == pytest.approx(0.8 * settings.rate(each.shape), rel=0.01)


def test_sustained_trials_do_not_measure_the_phase_of_the_power_limiter(model):
    settings = model(limiter={"name": "h200-b-minute"})
    sizes = {"m": "2048:4096:256", "n": 4096, "k": 4096}
    (study,) = fleetsearch.search(backend=BACKEND, objective="sustained", confirm=False, **sizes)
    shares = [each.tflops / settings.rate(each.shape) for each in study.measurements[2:]]
    assert max(shares) / min(shares) < 1.006


def test_a_replay_is_labelled_and_finds_its_tables_best(folder, cli):
    rows = [(m, n, 64) for m in range(64, 1025, 64) for n in range(m, 1025, 192)]
    lines = [
        f"{m},{n},{k},{m * n * (0.5 if (m, n) == (320, 512) else 1) * 1e-10}" for m, n, k in rows
    ]
    (folder / "t.csv").write_text("\n".join(["m,n,k,seconds", *lines]))
    done = cli("search", "--backend", "replay", "--table", "t.csv", "--slots", 3, "--trials", 999)
    assert "replay, not a measurement" in done.stdout
    assert "95% interval unknown" in done.stdout
    assert "2.560 TFLOP/s at 320x512x64" in done.stdout
    assert sorted(each.shape for each in fleetsearch.load_study().measurements) == rows


def test_a_program_may_decline_shapes_or_crash_on_them(folder, cli):
    (folder / "my gemm.sh").write_text(
        "case $1 in 8) echo boom >&2; exit 3;; 16) echo '{\"unsupported\": true}';;\n"
        '*) echo noise; echo "MatMulResult,$1,8,8,$(($1 * 128)),$1";; esac'
    )
    grid = ["--m", "8:40:8", "--n", 8, "--k", 8, "--sampler", "grid"]
    done = cli("search", "--command", "sh 'my gemm.sh' {m} ; touch shell", *grid)
    trials = fleetsearch.load_study().trials
    assert [trial.verdict for trial in trials[:2]] == [Verdict.SHAPE, Verdict.INFEASIBLE]
    assert [trial.measurement.tflops for trial in trials[2:]] == pytest.approx([24, 32, 40])
    assert "1 failing shape, on " in done.stdout
    assert done.stdout.count("exited with status 3: boom") == 1
    assert not (folder / "shell").exists()


def test_a_program_that_never_works_ends_the_search_with_its_reason(cli):
    done = cli("search", "--command", "sh -c 'echo no licence >&2; exit 1'", "--slots", 2, status=1)
    assert "no licence" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--m 64:16:16", "reversed"),
        ("--k=", "--k"),
        ("--dtype fp7", "fp7"),
        ("--backend cpu --dtype int8", "int8"),
        ("--backend nonesuch", "nonesuch"),
        ("--backend no.such:Class", "no.such"),
        ("--backend command", "--command"),
        ("--command ./nonesuch", "nonesuch"),
        ("--table none.csv", "none.csv"),
        ("--sampler best", "best"),
        ("--trials 0", "--trials"),
        ("--trials many", "--trials"),
        ("--time nan", "--time"),
        ("--slots 2", "--slots"),
        ("--local --address auto", "--local"),
        ("--study=", "name"),
        ("--backend cpu --storage sqlite:///no/such/folder.db", "cannot write"),
        ("--backend cpu --storage sqlite:////proc/studies.db", "cannot write"),
        ("--backend cpu --storage sqlite:///notes.txt", "not a database"),
        ("--backend cpu --storage studies.db", "sqlite:///FILE"),
    ],
)
def test_bad_input_gets_one_line_before_ray_starts(folder, cli, hosts, arguments, cause):
    (folder / "notes.txt").write_text("keep me " * 100)
    done = cli("search", *arguments.split(), status=2)
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert hosts.workers == []
    assert (folder / "notes.txt").read_text() == "keep me " * 100


def test_help_loads_none_of_the_heavy_libraries():
    heavy = "{'numpy', 'ray', 'optuna', 'pandas', 'sqlalchemy', 'rich'}"
    script = f"import sys, fleetsearch.cli.app; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_search_times_its_layout_and_continues_in_no_other(folder, cli):
    program = """sh -c 'echo $0 >> layouts; echo "{\\"seconds\\": 1}"' {layout}"""
    search = "search", "--study", "s", "--command", program
    cli(*search, "--layout", "tn", "--trials", 2)
    cli(*search, "--trials", 3)
    assert set((folder / "layouts").read_text().split()) == {"tn"}
    assert set(fleetsearch.export("s").layout) == {"tn"}
    assert "has layout tn" in cli(*search, "--layout", "nn", status=2).stderr
    assert (
        "--command has no {layout}"
        in cli("search", "--command", "true", "--layout", "nn", status=2).stderr
    )


@pytest.mark.parametrize(
    ("misdeed", "fault"),
    [("echo '{\"seconds\": 1e-9}'", "impossible with a peak of 989"), ("yes", "printed more than")],
)
def test_a_program_that_misbehaves_on_one_shape_loses_only_that(folder, cli, misdeed, fault):
    (folder / "card.sh").write_text(
        f"if [ $1 = 2048 ]; then {misdeed}; else "
        'echo "MatMulResult,$1,4096,4096,$(($1 << 25)),100"; fi'
    )
    sizes = "--m", "1024,2048,4096", "--n", 4096, "--k", 4096
    cli("search", "--command", "sh card.sh {m}", *sizes, "--peak", 989, "--slots", 2)
    study = fleetsearch.load_study()
    assert study.headline.burst.tflops == pytest.approx(100)
    assert {(i.shape.m, i.verdict) for i in study.incidents} == {(2048, Verdict.SHAPE)}
    assert fault in study.incidents[0].fault.message
    assert {card.state for card in study.cards.values()} == {"ready"}


def test_a_notebook_sees_the_api_and_a_short_study(model):
    model()
    (study,) = fleetsearch.search(backend=BACKEND, trials=20)
    assert set(fleetsearch.__all__) <= set(dir(fleetsearch))
    assert len(repr(study).splitlines()) == 4
    assert f"at {study.headline.burst.measurement.shape}" in repr(study)
