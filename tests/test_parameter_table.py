"""The parameter table says what is free, fixed and tied, and the equations follow it."""

from dataclasses import replace

import designs
import numpy as np
import pytest
from helpers import model_of
from typer.testing import CliRunner

import bayesdif as bd
from bayesdif.cli.commands import app
from bayesdif.model.parameters.equations import equations_of
from bayesdif.model.parameters.rows import fix
from bayesdif.results.parameter_labels import keys


def rows(table, name, *columns):
    return table.loc[table["name"] == name, list(columns)].to_numpy().tolist()


def test_it_shows_ties_anchors_and_priors():
    frame = bd.simulate([200, 100], 3, seed=1)
    table = bd.parameter_table(frame, group="group", family="1pl", anchors="I03")
    assert rows(table, "slope", "item", "status", "tied_to", "prior") == [
        ["I01", "free", "", "Normal(mean=1, sd=1.5)"],
        ["I02", "tied", "slope[I01]", ""],
        ["I03", "tied", "slope[I01]", ""],
    ]
    assert rows(table, "shift_difference", "item", "group", "status", "value", "prior") == [
        ["I01", "G2", "free", "", "Normal(mean=0, sd=2)"],
        ["I02", "G2", "free", "", "Normal(mean=0, sd=2)"],
        ["I03", "G2", "fixed", 0, ""],
    ]
    assert set(table["name"]) == {
        "slope",
        "location",
        "location_centre",
        "location_variance",
        "shift_difference",
        "group_mean",
        "group_log_sd",
    }


def test_it_shows_terms_groups_and_hyperparameters():
    frame, options = designs.design("many groups")
    priors = {"shift_difference": {"spike": 0.05}}  # A given spike is learned only among groups.
    table = bd.parameter_table(frame, **options, covariates="age", priors=priors)
    assert rows(table, "group_mean", "term", "group", "status") == [
        ["age", "", "free"],
        ["", "G1", "free"],
        ["", "G2", "fixed"],
        ["", "G3", "free"],
    ]
    shifts = rows(table, "shift_difference", "item", "group", "status", "prior")
    assert ["I03", "G3", "fixed", ""] in shifts  # It was never given.
    assert ["I01", "G3", "free", "Sparse(spike=learned, slab=0.9, lean=0)"] in shifts
    assert ["I01", "", "free", "Sparse(spike=0.05, slab=0.9, lean=0)"] in shifts
    assert len(rows(table, "shift_share")) == 4 and len(rows(table, "shift_spike")) == 1


@pytest.mark.parametrize("name", designs.NAMES)
def test_labels_are_distinct_and_exactly_the_free_rows_move_the_model(name):
    frame, options = designs.design(name)
    model = model_of(frame, **options)
    table = model.table
    for own in table.sites.values():
        assert len({frozenset(key.items()) for key in keys(model, own)}) == len(own)
    position = np.random.default_rng(0).normal(0.3, 0.1, table.layout.size)
    moved = model.equations.cells(position + np.eye(len(position))) - model.equations.cells(
        position
    )
    matters = np.abs(moved).max(axis=(1, 2)) > 1e-12
    assert sorted(np.concatenate(list(table.slots.values()))) == list(np.flatnonzero(matters))


def test_a_fixed_row_holds_its_value():
    model = model_of(bd.simulate([200, 100], 3, seed=1))
    changed = model.table.rows.copy()
    known = (changed.name == "location") & (changed.owner == 1)
    changed.value[known] = -0.7
    fix(changed, known)
    table, old = replace(model.table, rows=changed), model.equations
    equations = equations_of(table, model.items, old.traits, old.design, None)
    assert len(table.sites["location"]) == 2
    assert list(equations.cells(np.full(table.layout.size, 0.5))[0, 3:]) == [0.5, -0.7, 0.5]


def test_the_command_prints_every_row(tmp_path):
    bd.simulate(100, 120, seed=1).to_csv(path := tmp_path / "data.csv", index=False)
    done = CliRunner().invoke(app, ["parameter-table", str(path), "--group", "group"])
    assert done.exit_code == 0 and done.stdout.count("shift_difference") == 120
