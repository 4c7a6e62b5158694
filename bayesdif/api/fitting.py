"""The front door: data and options in, a `Fit` out."""

import inspect
import os
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from bayesdif.api.fit_result import Fit
from bayesdif.data.intake import Table, read_responses
from bayesdif.data.labels import Label
from bayesdif.data.options import help_text, no_such_option
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.model.build import build_model
from bayesdif.model.spec import Spec
from bayesdif.present.text.summary import warn_unless_converged
from bayesdif.results.noted_table import NotedTable
from bayesdif.results.parameter_labels import parameter_frame

if TYPE_CHECKING:
    from bayesdif.model.custom_program import CustomProgram

Function = TypeVar("Function", bound=Callable[..., Any])


def shows_options(function: Function) -> Function:
    """Show the fields of `Spec` in the place of `**options`, in a signature and in its docstring.

    Their default there is None, which means not given: a `spec` may still set them.
    """
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in Spec.model_fields
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=[*own, *added])  # pyright: ignore[reportFunctionMemberAccess]
    lines = [
        textwrap.fill(f"{name}: {help_text(field)}", 88, subsequent_indent="    ")
        for name, field in Spec.model_fields.items()
    ]
    described = textwrap.indent("\n".join(lines), "    ")
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("    **options", described)
    return function


@shows_options
def fit(
    data: Table,
    items: Label | Sequence[Label] | None = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    spec: Spec | str | os.PathLike[str] | None = None,
    program: "CustomProgram | None" = None,
    progress: bool = True,
    **options: Any,
) -> Fit:
    """Find which items work differently across groups. Positive effects favour the focal group.

    Values by item or by name are a mapping: `family={"*": "rasch", "Essay*": "graded"}`,
    `factors={"want": "*Want*", "do": "*Do*"}`. An option that is None counts as not given.

    Args:
        data: A frame, or the path of a CSV, TSV, Excel, SPSS, Stata, SAS or Parquet file.
        **options
        spec: A `Spec` or a TOML file with any of the options above. Arguments override it.
        program: A NumPyro program of your own, for stock NUTS. See `Likelihood`.
        progress: Whether to announce a long fit, and show a bar in a terminal or notebook.

    Raises:
        DataError: For unusable data or options, naming the cause and the way out.

    Warns:
        ConvergenceWarning: If the cap was reached first.
    """
    for name in options:
        if name not in Spec.model_fields:
            raise DataError(no_such_option(name, list(inspect.signature(fit).parameters)))
    chosen = Spec.combine(spec, items=items, group=group, reference=reference, **options)
    responses = read_responses(data, chosen)
    from bayesdif.api import sampling  # It imports JAX, which a mistake need not wait for.

    posterior = sampling.fit_responses(responses, chosen, progress, program)
    warn_unless_converged(posterior)
    return Fit(posterior)


@shows_options
def audit(
    data: Table, spec: Spec | str | os.PathLike[str] | None = None, **options: Any
) -> Responses:
    """Check and score data as `fit` would with these options, without fitting. Print the result."""
    return read_responses(data, Spec.combine(spec, **options))


@shows_options
def parameter_table(
    data: Table, spec: Spec | str | os.PathLike[str] | None = None, **options: Any
) -> NotedTable:
    """What `fit` would estimate with these options, without fitting. Print the result.

    It has a row per parameter: what it belongs to, whether it is free, fixed or tied, and its
    prior. What a fit learns from the data first, such as keying, shows in `Fit.parameter_table`.
    """
    chosen = Spec.combine(spec, **options)
    return parameter_frame(build_model(read_responses(data, chosen), chosen))
