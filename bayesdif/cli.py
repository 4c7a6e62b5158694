"""The command line. It passes its flags to the same spec as Python and TOML do."""

import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import bayesdif
from bayesdif.errors import ConvergenceWarning, DataError, listing
from bayesdif.flags import as_options, further_options, split

BAD_INPUT, NOT_CONVERGED = 2, 3
_METHODS = [
    name.replace("_", "-")
    for name in bayesdif.classical.__all__
    if name not in ("Calibration", "from_parameters")
]

app = typer.Typer(
    help="Anchor-free Bayesian differential item functioning.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Text = str | None
Texts = list[str] | None
Count = int | None


def _flag(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


ItemsFlag = Annotated[Texts, _flag("Columns or globs. Default: all without another role.")]
GroupFlag = Annotated[Text, _flag("The column of group labels.")]
ReferenceFlag = Annotated[Text, _flag("Default: the larger of two groups, else shared.")]
FamilyFlag = Annotated[
    Texts,
    _flag("rasch, 1pl, 2pl, 3pl, 4pl, graded, pcm, gpcm, rsm, nominal, spline or continuous."),
]
LinkFlag = Annotated[Texts, _flag("logit or probit.")]
AnchorsFlag = Annotated[Texts, _flag("Items taken to be free of DIF, or all.")]
FactorsFlag = Annotated[Texts, _flag("NAME=ITEMS for each trait, or a number to explore.")]
NuisanceFlag = Annotated[Texts, _flag("Items that also measure a second trait, or find.")]
StructureFlag = Annotated[Text, _flag("Of --factors: correlated, bifactor or testlet.")]
MissingFlag = Annotated[Texts, _flag("Codes that mean no answer.")]
WrongFlag = Annotated[Texts, _flag("Codes scored as the lowest category.")]
CategoriesFlag = Annotated[Texts, _flag("The answers, from lowest to highest.")]
TestletsFlag = Annotated[Texts, _flag("NAME=ITEMS, to be summed into one item.")]
PersonFlag = Annotated[Text, _flag("The ID column.")]
ItemFlag = Annotated[Text, _flag("In a long table, the column of item names.")]
ResponseFlag = Annotated[Text, _flag("In a long table, the column of responses.")]
CovariatesFlag = Annotated[Texts, _flag("Columns; C(name) for categories, a*b to interact.")]
WeightsFlag = Annotated[Text, _flag("The column of sampling weights.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(bayesdif.__version__)
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    data: Annotated[Path, typer.Argument(help="A CSV or TSV file.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("results"),
    spec: Annotated[Path | None, _flag("A TOML file of options. Flags override it.")] = None,
    items: ItemsFlag = None,
    group: GroupFlag = None,
    reference: ReferenceFlag = None,
    family: FamilyFlag = None,
    link: LinkFlag = None,
    anchors: AnchorsFlag = None,
    factors: FactorsFlag = None,
    nuisance: NuisanceFlag = None,
    structure: StructureFlag = None,
    rotation: Annotated[Text, _flag("oblimin, geomin or varimax.")] = None,
    differ: Annotated[Texts, _flag("Any of shift, slope, steps, residual, guessing.")] = None,
    missing: MissingFlag = None,
    wrong: WrongFlag = None,
    categories: CategoriesFlag = None,
    testlets: TestletsFlag = None,
    person: PersonFlag = None,
    item: ItemFlag = None,
    response: ResponseFlag = None,
    covariates: CovariatesFlag = None,
    weights: WeightsFlag = None,
    cluster: Annotated[Text, _flag("The column of sampling clusters.")] = None,
    item_features: Annotated[
        Path | None, _flag("A CSV with the column item, and features.")
    ] = None,
    priors: Annotated[Texts, _flag("As in slope=1,2 or shift_difference.slab=1.2.")] = None,
    bounds: Annotated[Texts, _flag("Where moderate and large begin. Default: 0.426,0.638.")] = None,
    dmacs_bounds: Annotated[
        Texts, _flag("The same for continuous items. Default: 0.4,0.7.")
    ] = None,
    certainty: Annotated[float | None, _flag("What a firm verdict needs. Default: 0.9.")] = None,
    sampler: Annotated[Text, _flag("tuned or nuts.")] = None,
    chains: Annotated[Count, _flag("Default: 4.")] = None,
    min_ess: Annotated[Count, _flag("The bulk ESS to reach. Default: 400.")] = None,
    max_draws: Annotated[Count, _flag("The cap on draws per chain. Default: 5000.")] = None,
    seed: Annotated[Count, _flag("The same seed gives the same draws.")] = None,
) -> None:
    """Fit, print the findings, and write dif.csv, impact.csv, dtf.csv, summary.txt and fit.nc.

    With several traits it also writes latent.csv, loadings.csv and explained.csv.

    Separate several values with commas, or repeat the flag. --family, --link, --missing, --wrong
    and --categories also take ITEM=VALUE, where ITEM may be a glob.

    Exit status: 2 for unusable input, 3 if the fit did not converge.
    """
    options = as_options(
        {k: v for k, v in locals().items() if k not in ("data", "out") and v is not None}
    )
    from bayesdif.present.export import require_writable, write_results

    require_writable(out, data)
    _keep_compiled_code()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = bayesdif.fit(data, **options)
    tables = {"dif": result.dif(), "impact": result.impact(), "dtf": result.dtf()}
    if result.model.items.traits > 1:
        tables |= {name: getattr(result, name)() for name in ("latent", "loadings", "explained")}
    write_results(out, tables, repr(result), result.save)
    print(f"{result!r}\n\nWrote the results to {out}")
    if not result.converged:
        print("Error: the fit did not converge. Raise --max-draws.", file=sys.stderr)
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def classical(
    data: Annotated[Path, typer.Argument(help="A CSV or TSV file.")],
    method: Annotated[str, typer.Option(help=f"One of: {', '.join(_METHODS)}.")] = "compare",
    out: Annotated[
        Path | None, _flag("A CSV file for the table, or a folder for METHOD.csv.")
    ] = None,
    items: ItemsFlag = None,
    group: GroupFlag = None,
    reference: ReferenceFlag = None,
    family: FamilyFlag = None,
    link: LinkFlag = None,
    anchors: AnchorsFlag = None,
    factors: FactorsFlag = None,
    nuisance: NuisanceFlag = None,
    structure: StructureFlag = None,
    missing: MissingFlag = None,
    wrong: WrongFlag = None,
    categories: CategoriesFlag = None,
    testlets: TestletsFlag = None,
    person: PersonFlag = None,
    item: ItemFlag = None,
    response: ResponseFlag = None,
    covariates: CovariatesFlag = None,
    weights: WeightsFlag = None,
    match: Annotated[Texts, _flag("What to match on: total, or columns. Default: total.")] = None,
    purify: Annotated[
        bool | None, _flag("Leave flagged items out of the matching. Default: on.")
    ] = None,
    adjust: Annotated[Text, _flag("none, bonferroni, holm or bh.")] = None,
    alpha: Annotated[float | None, _flag("Default: 0.05.")] = None,
    estimator: Annotated[Text, _flag("For invariance: ml, mlm, adf or dwls.")] = None,
    partial: Annotated[Texts, _flag("For invariance: items that stay free.")] = None,
    seed: Annotated[int | None, _flag("For dimtest.")] = None,
    option: Annotated[Texts, _flag("Any other option of the method, as in test=uniform.")] = None,
) -> None:
    """Run a method of bayesdif.classical, print its table, and write it if there is --out."""
    flags = {
        k: v
        for k, v in locals().items()
        if k not in ("data", "method", "out", "option") and v is not None
    }
    if (name := method.lower().replace("_", "-")) not in _METHODS:
        raise DataError(f"There is no method '{method}'. Choose from {listing(_METHODS, 99)}.")
    import numpy as np

    from bayesdif.present import export

    path = out if out is None or out.suffix.lower() in (".csv", ".tsv") else out / f"{name}.csv"
    if path is not None:
        export.require_writable(path.parent, data, [path.name])
    options = as_options(flags) | further_options(option or [])
    result = getattr(bayesdif.classical, name.replace("-", "_"))(data, **options)
    print(repr(result))
    if path is not None:
        export.write_csv(export.as_table(result), path)
        print(f"\nWrote the table to {path}")
    if not np.all(getattr(result, "converged", True)):
        print("Error: a fit did not converge.", file=sys.stderr)
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def simulate(
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    n: Annotated[Texts, _flag("Persons per group, or a size for each. Default: 1000.")] = None,
    items: Annotated[Count, _flag("Default: 20.")] = None,
    dif: Annotated[Texts, _flag("For the first items. Default: -0.7 on a fifth of them.")] = None,
    slope_dif: Annotated[Texts, _flag("Slope differences for the first items.")] = None,
    mean: Annotated[Texts, _flag("The focal trait means. Default: -0.5.")] = None,
    sd: Annotated[Texts, _flag("The focal trait SDs. Default: 1.")] = None,
    family: Annotated[Text, _flag("As for fit. Default: 2pl.")] = None,
    categories: Annotated[Count, _flag("Default: 2, or 4 for ordered items.")] = None,
    link: Annotated[Text, _flag("logit or probit.")] = None,
    missing: Annotated[float | None, _flag("The share of responses to remove.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="The same seed gives the same file.")
    ] = None,
    truth: Annotated[Path | None, _flag("A CSV file for the true parameters.")] = None,
) -> None:
    """Write simulated responses with known DIF: a column group, and items I01, I02, ..."""
    options = {k: v for k, v in locals().items() if k not in ("out", "truth") and v is not None}
    for name in (name for name, value in options.items() if isinstance(value, list)):
        try:
            options[name] = list(map(int if name == "n" else float, split(options[name])))
        except ValueError:
            raise DataError(
                f"--{name.replace('_', '-')} takes numbers, not {options[name]}."
            ) from None
    if len(options.get("n", ())) == 1:
        options["n"] = options["n"][0]
    import pandas as pd

    from bayesdif.present.export import write_csv

    frame = bayesdif.simulate(**options)
    write_csv(frame, out)
    if truth is not None:
        write_csv(pd.DataFrame(frame.attrs["truth"]), truth)
    flags = f"--items 'I*' --group group --reference {frame['group'][0]}"
    print(f"Wrote {len(frame):,} persons to {out}. Fit them with {flags}")


def _keep_compiled_code() -> None:
    """Turn on JAX's compilation cache, unless the user has set it up themselves."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    import jax
    from platformdirs import user_cache_path

    folder = user_cache_path("bayesdif") / "jax"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home only costs the compilation.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", 200_000_000)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def main() -> None:
    """Run the command line. A user's mistake is a message, not a traceback."""
    gc.set_threshold(200_000)  # Importing and tracing make many objects, and little garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For labels that a console cannot show.
    try:
        app()
    except (DataError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # Spares a last collection on the way out.
