"""A paragraph for the methods section of a paper."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from bayesdif.errors import counted, listing
from bayesdif.inference.by_item.suitability import is_by_item
from bayesdif.present.text import additions
from bayesdif.present.text.findings import Findings
from bayesdif.version import __version__

_LIBRARIES = {"jax": "JAX", "numpyro": "NumPyro", "numpy": "NumPy", "scipy": "SciPy"}


def methods(findings: Findings) -> str:
    posterior = findings.posterior
    libraries = ", ".join(f"{name} {version(package)}" for package, name in _LIBRARIES.items())
    run = f" (device: {posterior.device}; seed {findings.model.spec.seed})"
    software = (
        f"The model was fitted with bayesdif {posterior.release}"
        f"{'' if posterior.own_inference else run}, and summarized with bayesdif {__version__} "
        f"under Python {platform.python_version()} ({libraries})."
    )
    parts = _model, _identification, _effects, _sampling
    return " ".join([*(sentence for part in parts for sentence in part(findings)), software])


def _model(findings: Findings) -> Iterator[str]:
    model, spec, responses = findings.model, findings.model.spec, findings.model.responses
    families = dict.fromkeys(
        batch.family.title if batch.family.continuous else f"{batch.family.title} {batch.link}"
        for batch in model.items.batches
    )
    yield "We examined differential item functioning (DIF) with a Bayesian item response model"
    yield f"({'; '.join(families)}), fitted to the responses of"
    yield f"{counted(len(responses.group), 'person')} to {counted(len(responses.items), 'item')}."
    if model.items.traits > 1:
        form = "" if model.factors.has_target else f" {model.factors.form}"
        target = ", of which the first was the target" if model.factors.has_target else ""
        rotated = f", rotated by {spec.rotation}" if model.factors.form == "exploratory" else ""
        names = listing(model.factors.names, 30)
        yield f"It had {model.items.traits}{form} traits ({names}){rotated}{target}."
    by = [f"{spec.group} ({len(responses.groups)} groups)"] if len(responses.groups) > 1 else []
    yield f"Traits were {model.equations.traits.density.title}, and both their distribution and the"
    yield f"item parameters could vary with {listing([*by, *spec.covariates], 30)}."
    yield from additions.in_methods(model)
    if "location_centre" in model.table.sites:
        yield "The centre and spread of the item parameters were estimated."
    if responses.reference is None:
        yield "Each group was compared with the parameters that all groups share."
    elif by:
        yield f"The reference group was {responses.groups[responses.reference]}."
    if model.features:
        yield f"DIF was regressed on item features ({listing(spec.item_features, 30)})."
    if responses.answered.sum() < responses.possible:
        yield "Missing responses were left out of the likelihood."
    if spec.weights:
        yield f"The likelihood was weighted by {spec.weights} within groups."
    if spec.weights or spec.cluster:
        clusters = f", with clusters by {spec.cluster}" if spec.cluster else ""
        yield f"The posterior was adjusted to the design's sandwich variance{clusters}."


def _identification(findings: Findings) -> Iterator[str]:
    model, priors = findings.model, findings.model.spec.priors
    shift = priors.shift_difference
    if model.spec.sampler == "program":
        yield "The scale was identified by the priors of a NumPyro program of our own."
    elif model.anchors.all():
        yield "All item parameters were held equal."
    elif model.anchors.any():
        anchors = listing((model.responses.items[i] for i in np.flatnonzero(model.anchors)), 30)
        yield f"The scale was identified by anchor items ({anchors}); the other items' shifts had"
        yield f"normal priors with SD {priors.free_shift_sd:g}."
    elif model.spec.anchors:
        yield "The scale was identified by normal priors on all items' shifts (mean 0, SD"
        yield f"{shift.slab:g}), so that DIF is about zero on average."
    else:
        spike = "a learned SD" if "shift_spike" in model.table.sites else f"SD {shift.spike:g}"
        yield "No anchor items were chosen. The scale was identified by spike-and-slab priors on"
        yield f"the item differences. For shifts, the spike was normal with {spike}, and the slab"
        lean = shift.lean if "shift_upper" in model.table.sites else 0
        centre, sd = shift.slab * lean, shift.slab * (1 - lean**2) ** 0.5
        halves = f"a mixture of two normals with means ±{centre:.3g}, learned shares and"
        yield f"{halves if centre else 'normal with'} SD {sd:.3g}. The share in the slab had a"
        yield f"Beta({priors.share.a:g}, {priors.share.b:g}) prior."


def _effects(findings: Findings) -> Iterator[str]:
    spec, continuous = findings.model.spec, findings.model.items.is_continuous
    if not continuous.all():
        yield "An item's effect is the difference in log-odds at equal trait, averaged over the"
        yield "focal group; positive values favour that group. An item was flagged if the root mean"
        yield f"square of that difference was more likely than not to exceed {spec.bounds[0]:g}."
    if continuous.any():
        yield "A continuous item's effect is the difference in expected value, in pooled SDs and"
        yield "positive in favour of the focal group; it was flagged if dMACS was more likely than"
        yield f"not to exceed {spec.dmacs_bounds[0]:g}."
    if spec.weighting == "information" and not continuous.all():
        yield "Trait values and splits of the scores were weighted by their information."
    yield f"Calling DIF negligible, moderate or large needed a probability of {spec.certainty:g};"
    yield "for negligible, the item's estimate without shrinkage had to agree."
    yield "We report posterior means and central 95% intervals."


def _sampling(findings: Findings) -> Iterator[str]:
    convergence, (chains, draws) = findings.convergence, findings.posterior.position.shape[:2]
    tuned = findings.model.spec.sampler == "tuned"
    sampler = "Metropolis-corrected Hamiltonian Monte Carlo" if tuned else "the No-U-Turn sampler"
    # Formats 1 and 2 have no hyperparameters, and their releases had only the one sampler.
    if is_by_item(findings.model) and findings.posterior.hyperparameters:
        sampler = "data augmentation and Metropolis-Hastings steps, item by item"
    if findings.posterior.own_inference:
        sampler = "a NumPyro sampler of our own choice"
    yield f"We ran {counted(chains, 'chain')} of {draws:,} draws with {sampler}."
    yield "They converged:" if convergence.converged else "They did NOT converge:"
    yield f"the largest R-hat was {convergence.rhat:.4f}, and the smallest bulk effective sample"
    yield f"size was {convergence.ess:,.0f}."
