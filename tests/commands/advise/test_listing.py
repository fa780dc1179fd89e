"""`advise --list`, and configs from the Hub."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import fleetsearch
from fleetsearch.records.errors import InputError
from tests.commands.advise.configs import DEEPSEEK, GPT2, LLAMA, MODELS


def test_a_listing_has_the_products_and_both_counts(cli, folder):
    (folder / "config.json").write_text(json.dumps(DEEPSEEK))
    options = "--list", "--config", ".", "--ep", 32, "--tokens", "64,4096", "--inference"
    lines = [" ".join(line.split()) for line in cli("advise", *options).stdout.splitlines()]
    assert lines[0] == "671,025,397,760 parameters, 37,551,276,032 active"
    assert "64 expert down forward 8 of 64x7168x2048 nt 58" in lines
    assert "4096 logits forward 4096x129280x7168 nt 1" in lines
    document = json.loads(cli("advise", *options, "--json").stdout)
    assert document["active_parameters"] == 37_551_276_032
    assert document["products"][-1]["shape"] == [4096, 129280, 7168]


def test_totals_say_what_they_leave_out(cli, folder):
    odd = LLAMA | {"layer_types": ["full_attention", "retention"] * 16}
    (folder / "config.json").write_text(json.dumps(odd))
    assert (
        "active (without the retention layers)" in cli("advise", "--list", "--config", ".").stdout
    )


def test_a_listing_loads_nothing_heavy(folder):
    (folder / "config.json").write_text(json.dumps(GPT2))
    command = "-X importtime -m fleetsearch advise --list --config . --json"
    done = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
    assert json.loads(done.stdout)["parameters"] == MODELS["GPT-2"][1]
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"ray", "optuna", "pandas", "sqlalchemy", "numba", "huggingface_hub"}


@pytest.fixture
def hub(folder, monkeypatch):
    """A local Hub that has one model. Gives the paths that it was asked for."""
    asked, body = [], json.dumps(GPT2).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            found = self.path.startswith("/maker/model/resolve/")
            self.send_response(200 if found else 404)
            if not found:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", len(body))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    for name in [name for name in os.environ if name.upper().startswith("HF_")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(folder / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield asked
        server.shutdown()


def listed(config):
    """In a new process, since the Hub's client reads its settings once."""
    command = [sys.executable, "-m", "fleetsearch", "advise", "--list", "--config", config]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_config_comes_from_the_hub(hub):
    done = listed("maker/model@v2")
    assert done.stdout.startswith("123,532,032 parameters")
    assert "asking the Hugging Face Hub" in done.stderr
    assert "/maker/model/resolve/v2/config.json" in hub


def test_a_model_that_the_hub_lacks_is_bad_input(hub):
    done = listed("maker/absent")
    assert done.returncode == 2
    assert "maker/absent is no file, and cannot be had from the Hub" in done.stderr


@pytest.mark.parametrize(
    "path",
    [
        *("model", "./maker/model", "/maker/model", "~/model", "a/b/c", "maker/model/"),
        *("maker/config", "maker/cofnig.json", "runs/typo", "maker\\model", "my models/x"),
    ],
)
def test_what_may_be_a_mistyped_path_is_not_sent_anywhere(folder, monkeypatch, path):
    (folder / "runs").mkdir()
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)  # importing it would fail
    with pytest.raises(InputError, match="cannot read"):
        fleetsearch.advise(config=path, list=True)
