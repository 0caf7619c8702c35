"""Every notebook runs, bears out its prose, and is stored small, with its figures."""

import re

import nbformat
import pytest

from tutorials.refresh import NOTEBOOKS, execute

OFFLINE = {"a-first-steps", "g-out-of-core"}

# What each notebook's prose says, as conditions on the variables that it leaves behind.
CLAIMS = {
    "a-first-steps": [
        "heat.estimate.idxmax() == 15",
        "error.mean() < curves.distance(data.demand, data.true_mean).mean() / unit",
    ],
    "b-day-ahead-load": [
        "all(column.idxmin() == 'hsfd' for column in rmse.values())",
        "rmse['above 35 degC'].hsfd > 1.5 * rmse['all days'].hsfd",
        "0.87 < inside.mean() < 0.93",
        "inside.where(subsets['above 35 degC']).mean() < 0.88",
        "(effects.temperature > abs(effects.daytype) + abs(effects.season)).sel(hour=16)",
        "abs(forecast / load - 1).mean() < 0.1",
    ],
    "c-el-nino": [
        "inference.test().pvalue_linear['nino'] < 0.05",
        "by_season.test().pvalue['nino:season'] < 0.05",
        "abs(composite - effect.estimate).max() < 0.4",
        "effect.lower.sel(lon=165) > 1.5 * slope.sel(lon=165) > 0",
        "effect.estimate.sel(lon=270) < 0.75 * 1.5 * slope.sel(lon=270)",
        "explained.max() > 0.8 and explained.where(indian).max() < 0.5",
        "change.estimate.between(0.1, 0.4).all() and change.lower.max() < change.upper.min()",
        "0.96 < rmse.everywhere['smooth, by season'] / rmse.everywhere.iloc[1] < 1",
        "rmse['Indian Ocean'].idxmin() == 'lags'",
        "rmse['east of 110 W'].lags > rmse['east of 110 W'].iloc[1]",
    ],
    "d-climate-emulator": [
        "emulator.test().pvalue_linear['warming'] < 0.01",
        "(table.xs('smooth', axis=1, level=1).drop('a hotter scenario')"
        " < table.xs('pattern scaling', axis=1, level=1).drop('a hotter scenario')).all(axis=None)",
        "table.loc['a hotter scenario', '30-year mean'].idxmin() == 'pattern scaling'",
        "0.75 < ((lower <= modelled) & (modelled <= upper)).mean() < 0.95",
    ],
    "e-changing-distributions": [
        "np.allclose(10 * fit.derivative('year').mean(['year', 'quantile']), [0.1, 0.55, 0.33],"
        " atol=0.07)",
        "((slope := inference.derivative('year').isel(year=0)).lower.max('quantile')"
        " < slope.upper.min('quantile')).all()",
        "(scores.bias.sel(model='last thirty years') < 0).all()",
        "(abs(scores.bias).idxmin('model') == 'densities').sel(quantile=[0.5, 0.9]).all()",
        "scores.bias.sel(model='densities', quantile=0.99) > 0.2",
    ],
    "f-generation-mix": [
        "change.lower.sel(fuel='gas') > 0.1 and change.upper.sel(fuel='nuclear') < -0.1",
        "abs(change.estimate.sel(fuel='hydro')) < 0.03",
        "predicted['folded'].sel(fuel='solar', hour=0).max() < 1e-4",
        "predicted['hours as samples'].sel(fuel='solar', hour=0).max() > 1e-3",
        "(rmse['folded'] / rmse['month-by-hour table']).sel(fuel=['nuclear', 'gas']).max() < 0.8",
        "abs(rmse['folded'] / rmse['least squares'] - 1).max() < 0.05",
    ],
    "g-out-of-core": ["difference < 1e-6"],
    "h-the-paper": ["(errors.iloc[3:].max() < errors.iloc[:3].min()).all()"],
}


def read(path):
    return nbformat.read(path, as_version=4)


def is_tagged(cell, tag):
    return tag in cell.metadata.get("tags", [])


def count_figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def stderr(cell):
    return "".join(out.text for out in cell.get("outputs", []) if out.get("name") == "stderr")


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[] if path.stem in OFFLINE else [pytest.mark.realdata])
        for path in NOTEBOOKS
    ],
    ids=lambda path: path.stem,
)
def test_notebook_runs_and_bears_out_its_prose(path, request, monkeypatch, tmp_path):
    # Given an empty folder, a notebook that asks for real data fails instead of downloading it.
    data = tmp_path if path.stem in OFFLINE else request.getfixturevalue("data_dir")
    monkeypatch.setenv("HSFD_DATA", str(data))
    notebook = read(path)
    checks = "\n".join(f"assert {claim}" for claim in CLAIMS[path.stem])
    notebook.cells.append(nbformat.v4.new_code_cell(checks))

    execute(notebook)

    for cell in notebook.cells:
        warned = bool(re.search(r"(User|Runtime)Warning", stderr(cell)))
        assert warned == is_tagged(cell, "warns"), stderr(cell) or cell.source
    assert count_figures(notebook) == count_figures(read(path)) > 0


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_main_result_takes_at_most_fifteen_lines(path):
    """Count from the first import, blank lines too. A `setup` cell only makes the input files."""
    code = [c for c in read(path).cells if c.cell_type == "code" and not is_tagged(c, "setup")]
    (main,) = [place for place, cell in enumerate(code) if is_tagged(cell, "main")]

    assert code[main].outputs
    assert sum(len(cell.source.splitlines()) for cell in code[: main + 1]) <= 15


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_notebook_is_small_and_clean(path):
    assert path.stat().st_size < 120_000
    for cell in read(path).cells:
        assert "error" not in [output.output_type for output in cell.get("outputs", [])]
        assert bool(stderr(cell)) == is_tagged(cell, "warns")
        for link in re.findall(r"\]\(([\w./-]+)[#)]", cell.source):
            assert (path.parent / link).exists()
