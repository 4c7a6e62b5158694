import json

import designs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT, changed

import bayesdif as bd
from bayesdif.effects.decisions import Direct
from bayesdif.results.labelled import Variable
from bayesdif.results.storage import netcdf


def assert_same(first, second):
    assert first.draws.identical(second.draws) and first.spec == second.spec
    assert repr(first) == repr(second)
    for method in ("dif", "impact", "dtf", "steps", "parameters", "scores"):
        pd.testing.assert_frame_equal(getattr(first, method)(), getattr(second, method)())


def test_a_fit_comes_back_whole(many_groups_fit, tmp_path):
    many_groups_fit.save(tmp_path / "new folder" / "fit.nc")
    assert_same(bd.load(tmp_path / "new folder" / "fit.nc"), many_groups_fit)


def test_labels_and_designs_of_every_kind_come_back(tmp_path):
    frame = bd.simulate({True: 150, False: 100}, 5, categories=3, missing=0.1, seed=1)
    frame.columns = ["group", 7, "a/b", "é", "=1", "x"]
    frame = frame.assign(
        w=np.arange(250) % 3 + 1, school=np.arange(250) % 25, wave=np.arange(250) % 2
    )
    frame.index = pd.MultiIndex.from_arrays(
        [
            [f"p{i}" for i in range(250)],
            pd.Timestamp("2020") + pd.to_timedelta(np.arange(250) ** 2, "h"),
        ],
        names=["id", None],
    )
    options = {
        "weights": "w",
        "cluster": "school",
        "covariates": "wave",
        "family": {7: "gpcm"},
        "priors": {"slope": (1, 1)},
    }
    fit = bd.fit(frame, group="group", item_features={"f": {"*": 0, "x": 1}}, seed=1, **options)
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert_same(loaded, fit)
    assert loaded.dif()["item"][0] == 7 and loaded.dif()["group"][0] is False


def test_format_1_still_opens():
    """The file was written once, by format 1, and is never regenerated."""
    with pytest.warns(bd.ConvergenceWarning):  # It has few draws, to be small.
        fit = bd.load(ROOT / "tests" / "saved_fits" / "format_1.nc")
    stored = fit.dif().query("term == 'group'")
    # These come from the free parameters, through the model that is rebuilt on loading.
    np.testing.assert_allclose(fit.dif(versus="shared")["effect"], stored["effect"], atol=1e-9)
    assert (fit.priors.shift_difference.slab, fit.priors.shift_difference.lean) == (0.8, 0)
    assert fit.device == "not recorded" and len(fit.check(100))
    assert fit.audit.groups == ("G1", "G2", "G3") and np.isfinite(fit.scores()["eap"]).all()


def test_format_2_still_opens():
    """Likewise. Its base group is the second of two that are equally large."""
    with pytest.warns(bd.ConvergenceWarning):
        fit = bd.load(ROOT / "tests" / "saved_fits" / "format_2.nc")
    # What release 0.2.0 gave: from the stored draws, and through the rebuilt model.
    stored = [-0.210398, -0.165371, 0.317182, 0.090098]
    rebuilt = [-0.103594, 0.032258, -0.335698, -0.078367]
    np.testing.assert_allclose(fit.dif()["effect"], stored, atol=1e-6)
    np.testing.assert_allclose(fit.dif(versus="G2")["effect"], rebuilt, atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayesdif.errors.ConvergenceWarning")
@pytest.mark.parametrize("name", designs.NAMES)
def test_fits_saved_by_0_3_0_give_the_tables_that_it_gave(name, tmp_path):
    """`scripts/save_fixtures.py` wrote both with that release."""
    folder = ROOT / "tests" / "saved_fits" / "0.3.0"
    fit = bd.load(folder / f"{name.replace(' ', '_')}.nc")
    expected = json.loads((folder / "tables.json").read_text())[name]
    for table, values in designs.tables(fit).items():
        if table in ("dif", "versus"):  # That release gave anchors a p_dif of 0.
            values.reshape(-1, len(fit.model.anchors), 3)[:, fit.model.anchors, 2] = 0
        np.testing.assert_allclose(
            values, np.array(expected[table], float), 1e-4, 1e-5, True, table
        )
    fit.save(tmp_path / "again.nc")
    assert bd.load(tmp_path / "again.nc").draws.identical(fit.draws)


@pytest.mark.filterwarnings("ignore::bayesdif.errors.ConvergenceWarning")
def test_draws_are_found_by_their_labels_and_not_by_their_order(tmp_path):
    fit = bd.load(ROOT / "tests" / "saved_fits" / "0.3.0" / "groups_and_a_covariate.nc")
    fit = changed(fit, direct=Direct(*np.random.default_rng(0).random((2, 4, 3))))
    fit.save(path := tmp_path / "fit.nc")
    groups, attributes = netcdf.read(path)[0]
    axes = {axis: labels[::-1] for axis, labels in json.loads(attributes["axes"]).items()}
    for group in (groups["posterior"], groups["parameters"], groups["direct"]):
        for name, (own, values) in group.variables.items():
            turned = [k for k, axis in enumerate(own) if axis in axes]
            group.variables[name] = Variable(own, np.flip(values, turned))

    def write():
        netcdf.write(path, netcdf.Contents(groups, attributes | {"axes": json.dumps(axes)}), ())

    write()
    assert_same(bd.load(path), fit)
    axes["shift_difference_row"][0]["item"] = "another"
    write()
    with pytest.raises(bd.DataError, match="other shift_difference_row labels"):
        bd.load(path)


def test_a_file_with_any_part_damaged_is_refused(planted_fit, tmp_path):
    planted_fit.save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    for place in [*np.linspace(0, len(whole) - 1, 25).astype(int), len(whole) - 70]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(bd.DataError, match="is damaged"):
            bd.load(path)
    for length in (len(whole) - 1, len(whole) // 2, 0):
        path.write_bytes(whole[:length])
        with pytest.raises(bd.DataError, match=r"is damaged|Cannot read"):
            bd.load(path)


def test_other_programs_read_a_saved_fit(planted_fit, tmp_path):
    planted_fit.save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        for group in ("posterior", "parameters", "sample_stats"):
            assert tree[group].to_dataset().equals(planted_fit.draws[group].to_dataset())


def test_a_failed_save_raises_and_leaves_the_earlier_file(planted_fit, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "fit.nc").write_bytes(b"earlier")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))  # As a disk that fills up.
    try:
        with pytest.raises(OSError, match="too large"):
            planted_fit.save(tmp_path / "fit.nc")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.nc").write_text("hello")
    xr.Dataset().to_netcdf(tmp_path / "other.nc")
    xr.Dataset(attrs={"bayesdif_format": 99}).to_netcdf(tmp_path / "later.nc")
    for name, message in (("text", "Cannot read"), ("other", "not one that"), ("later", "Upgrade")):
        with pytest.raises(bd.DataError, match=message):
            bd.load(tmp_path / f"{name}.nc")
