import json

from tests.modelled import BACKEND


def test_doctor_shows_versions_and_a_checked_product(cli):
    output = cli("doctor", "--backend", "cpu").stdout
    assert all(text in output for text in ("optuna", "blas", "self-test passed", "answer is right"))


def test_doctor_names_a_card_that_fails(cli, model):
    model(faults=[{"do": 214, "card": [1]}])
    done = cli("doctor", "--backend", BACKEND, "--slots", 2, "--json", status=1)
    assert [test["passed"] for test in json.loads(done.stdout)["devices"]] == [True, False]
    assert "GPU-modelled-1" in done.stderr.splitlines()[-1]
