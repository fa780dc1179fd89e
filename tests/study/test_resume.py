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
from fleetsearch.model.records import Verdict
from tests.modelled import BACKEND
from tests.study.conftest import PASSWORD

FLEETSEARCH = [sys.executable, "-m", "fleetsearch"]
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


def test_ctrl_c_prints_the_best_so_far_and_leaves_nothing_running(folder):
    with stuck_search(folder, "sqlite:///fleetsearch.db") as (driver, _):
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        output, errors = driver.communicate(timeout=120)
    assert driver.returncode == 130, errors
    assert "Traceback" not in errors
    study, (printed,) = fleetsearch.load_study(), json.loads(output)["studies"]
    assert printed["trials"] == len(study.measurements) > 0
    assert printed["top"][0]["tflops"] == max(each.tflops for each in study.measurements)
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
    with subprocess.Popen([*FLEETSEARCH, *search], stderr=subprocess.PIPE, text=True) as driver:
        next(line for line in driver.stderr if "best so far" in line)
        room = os.path.getsize("fleetsearch.db") + 50_000
        resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, (room, room))
        errors = driver.stderr.read()
    assert driver.returncode == 1
    assert "Traceback" not in errors
    kept = len(fleetsearch.load_study().measurements)
    assert errors.splitlines()[-1].startswith("error: cannot write to sqlite:///fleetsearch.db: ")
    assert f"keeps its first {kept} results" in errors
