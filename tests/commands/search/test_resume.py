"""The driver is killed, interrupted or starved of disk, and the study goes on."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

import optuna
import psutil
import pytest

import fleetsearch
from fleetsearch.records.study import Verdict
from tests.modelled import BACKEND
from tests.postgres import PASSWORD

FLEETSEARCH = [sys.executable, "-m", "fleetsearch"]
WITHOUT_RAY = [sys.executable, "-m", "tests.inprocess"]
# After ten runs it hangs, deaf to SIGTERM and with a child, until the file `go` exists.
PROGRAM = """
echo "$1 $2 $3" >> runs
if [ ! -e go ] && [ "$(wc -l < runs)" -gt 10 ]; then
    trap '' TERM; echo >> hung; sleep 600 & wait
fi
echo '{"seconds": 0.001}'
"""


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def working_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder) and process.pid != os.getpid():
                found.append(process)
    return found


@contextmanager
def stuck_search(folder, url):
    """A search whose two slots both hang, with everything before that in the database."""
    (folder / "gemm.sh").write_text(PROGRAM)
    arguments = ["search", "--command", "sh gemm.sh {m} {n} {k}", "--slots", "2", "--trials", "30"]
    arguments += ["--sampler", "random", "--study", "stuck", "--storage", url, "--json"]
    hung = folder / "hung"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*FLEETSEARCH, *arguments], start_new_session=True, **pipes) as driver:
        try:
            until(lambda: driver.poll() or (hung.exists() and hung.read_text() == "\n\n"))
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(2)
            yield driver, arguments
        finally:
            driver.kill()


@pytest.mark.parametrize(
    "url", ["sqlite", pytest.param("postgres", marks=pytest.mark.exhaustive)], indirect=True
)
@pytest.mark.ray
def test_after_kill_9_the_same_command_loses_nothing(folder, url, cli):
    with stuck_search(folder, url) as (driver, arguments):
        assert "another process" in cli(*arguments, status=2).stderr
        assert len(working_in(folder)) > 6
        driver.kill()
    until(lambda: not working_in(folder), 45)  # left alone, Ray's agents stay for a minute
    before = fleetsearch.load_study("stuck", url)
    lost = [trial.shape for trial in before.trials if trial.finished is None]
    assert lost
    assert before.measurements

    (folder / "go").touch()
    done = cli(*arguments)
    after = fleetsearch.load_study("stuck", url)
    assert after.measurements[: len(before.measurements)] == before.measurements
    counts = Counter(each.shape for each in after.measurements)
    assert (len(counts), counts.total()) == (30, 30)
    assert [t.shape for t in after.trials if t.verdict == Verdict.INTERRUPTED] == lost
    assert set(lost) <= set(counts)
    stored = optuna.load_study(study_name="stuck", storage=url)
    assert {trial.state.name for trial in stored.trials} == {"COMPLETE", "FAIL"}
    assert PASSWORD not in done.stdout + done.stderr + repr([stored.user_attrs, stored.trials])


@pytest.mark.ray
@pytest.mark.parametrize(
    "number",
    [
        signal.SIGTERM,
        *(pytest.param(s, marks=pytest.mark.exhaustive) for s in (signal.SIGINT, signal.SIGHUP)),
    ],
    ids=str,
)
def test_a_signal_prints_the_best_so_far_and_leaves_nothing_running(folder, number):
    with stuck_search(folder, "sqlite:///fleetsearch.db") as (driver, _):
        os.killpg(driver.pid, number)  # to Ray's processes too, as a terminal or Slurm does
        output, errors = driver.communicate(timeout=120)
    assert driver.returncode == 128 + number, errors
    assert "Traceback" not in errors
    study, (printed,) = fleetsearch.load_study(), json.loads(output)["studies"]
    assert printed["trials"] == len(study.measurements) > 0
    assert printed["top"][0]["tflops"] == max(each.tflops for each in study.measurements)
    assert not study.incidents
    assert all(trial.finished for trial in study.trials)
    until(lambda: not working_in(folder))


def test_a_password_is_never_printed(postgres, cli, model):
    model()
    search = ["search", "--backend", BACKEND, "--trials", 2, "--storage"]
    in_query = postgres.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    runs = [
        cli(*search, in_query),
        cli(*search, postgres + "-missing", status=2),
        cli(*search, postgres.replace(PASSWORD, f"{PASSWORD}-wrong"), status=2),
        cli(*search, postgres.replace(PASSWORD, f"x@{PASSWORD}"), status=2),
    ]
    assert "optuna-dashboard postgresql://searcher@127.0.0.1" in runs[0].stdout
    assert all(PASSWORD not in done.stdout + done.stderr for done in runs)


def test_a_study_continues_only_on_what_it_measured(model):
    model()
    search = {"backend": BACKEND, "study": "s", "confirm": False}
    fleetsearch.search(**search, m="64:256:64", trials=3)
    (study,) = fleetsearch.search(**search, trials=6)
    assert len(study.trials) == 6
    assert all(trial.shape.m <= 256 for trial in study.trials)
    for change in {"backend": "cpu"}, {"dtype": "fp16"}, {"objective": "sustained"}:
        with pytest.raises(fleetsearch.InputError, match=f"has {next(iter(change))}"):
            fleetsearch.search(**search | change)
    model(models=["Another GPU"])
    with pytest.raises(fleetsearch.InputError, match="has model Modelled GPU"):
        fleetsearch.search(**search)
    assert fleetsearch.load_study("s").trials == study.trials


def test_a_full_disk_gives_a_clear_error_and_a_study_that_opens(model):
    model()
    search = ["search", "--backend", BACKEND, "--sampler", "random", "--trials", "5000"]
    with subprocess.Popen([*WITHOUT_RAY, *search], stderr=subprocess.PIPE, text=True) as driver:
        next(line for line in driver.stderr if "best so far" in line)
        room = os.path.getsize("fleetsearch.db") + 50_000
        resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, (room, room))
        errors = driver.stderr.read()
    assert driver.returncode == 1
    assert "Traceback" not in errors
    kept = len(fleetsearch.load_study().measurements)
    assert errors.splitlines()[-1].startswith("error: cannot write to sqlite:///fleetsearch.db: ")
    assert f"keeps its first {kept} results" in errors


@pytest.mark.parametrize("password", [PASSWORD, "two words\\" + PASSWORD, PASSWORD * 9])
@pytest.mark.parametrize(
    "words", ["search {}", "search --dtype {}", "search --m={}", "measure --shapes {}", "{}"]
)
def test_a_usage_error_does_not_echo_a_password(cli, words, password):
    for url in f"postgresql://me:{password}@host/db", f"postgresql://host/db?password={password}":
        error = cli(*(word.format(url) for word in words.split()), status=2).stderr
        assert "***" in error
        assert password[:3] not in error
        assert PASSWORD not in error


def test_a_study_continues_with_another_command_only_if_it_is_the_same_program(folder, cli):
    search = "search", "--study", "s", "--no-confirm", "--command"
    command = """echo '{"seconds": 1, "token": "s3cret"}'"""
    cli(*search, command, "--trials", 1)
    cli(*search, command.replace(" '", "   '"), "--trials", 2)
    assert "--same-program" in cli(*search, command.replace("1", "2"), status=2).stderr
    cli(*search, f"env {command}", "--same-program", "--trials", 3)
    assert len(fleetsearch.load_study("s").measurements) == 3
    assert b"s3cret" not in (folder / "fleetsearch.db").read_bytes()


def test_a_resume_that_measures_nothing_keeps_its_headline(model):
    model()
    (first,) = fleetsearch.search(backend=BACKEND, study="s", trials=3)
    model(faults=[{"do": 700}])
    with pytest.raises(fleetsearch.RunError, match="no device is left"):
        fleetsearch.search(backend=BACKEND, study="s", trials=6)
    assert fleetsearch.load_study("s").headline == first.headline


@pytest.mark.parametrize(("fault", "returns"), [(700, True), (214, False), ("wrong", False)])
def test_a_quarantined_card_gets_the_control_again_unless_it_was_wrong_or_broken(
    model, fault, returns
):
    search = {"backend": BACKEND, "slots": 2, "study": "s", "confirm": False}
    model(faults=[{"do": fault, "card": [1]}])
    (study,) = fleetsearch.search(**search, trials=5)
    assert study.cards["GPU-modelled-1"].state == "quarantined"
    model()
    (study,) = fleetsearch.search(**search, trials=20)
    assert study.cards["GPU-modelled-1"].state == ("ready" if returns else "quarantined")
    assert any(each.card == "GPU-modelled-1" for each in study.measurements) == returns
