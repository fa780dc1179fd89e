"""`studies`."""

import json
import sqlite3
from contextlib import closing

import pytest

import fleetsearch
from tests.modelled import BACKEND


@pytest.mark.parametrize("table", ["study_user_attributes", "trial_system_attributes"])
def test_a_damaged_study_is_listed_as_such_among_the_others(model, cli, table):
    model()
    for name in "first", "second":
        (study,) = fleetsearch.search(m="128,256", n=256, k=512, backend=BACKEND, study=name)
    with closing(sqlite3.connect("fleetsearch.db")) as database, database:
        owner = f"{table.partition('_')[0]}_id"
        database.execute(f"UPDATE {table} SET value_json = '{{\"cut' WHERE {owner} = 1")
    damaged, whole = json.loads(cli("studies", "--json").stdout)["studies"]
    assert (damaged["name"], "damaged" in damaged["problem"]) == ("first", True)
    assert (whole["name"], whole["kind"], whole["trials"]) == ("second", "search", 2)
    assert whole["burst_tflops"] == study.headline.burst.tflops
    lines = cli("studies").stdout.splitlines()
    assert lines[1].split()[:2] == ["first", "damaged"]
    assert "Modelled GPU, bf16" in lines[2]


def test_listing_creates_no_database(cli, folder):
    assert "there is no database" in cli("studies", status=2).stderr
    assert not list(folder.iterdir())
