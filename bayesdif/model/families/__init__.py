"""Item families by the names that users give them."""

from bayesdif.model.families import asymptotes, continuous, graded, nominal, partial_credit, spline
from bayesdif.model.families.base import Family

FAMILIES: dict[str, Family] = {
    "rasch": graded.RASCH,
    "1pl": graded.ONE_PL,
    "2pl": graded.TWO_PL,
    "3pl": asymptotes.THREE_PL,
    "4pl": asymptotes.FOUR_PL,
    "graded": graded.GRADED,
    "pcm": partial_credit.PARTIAL_CREDIT,
    "gpcm": partial_credit.GENERALIZED,
    "rsm": partial_credit.RATING_SCALE,
    "nominal": nominal.NOMINAL,
    "spline": spline.SPLINE,
    "continuous": continuous.CONTINUOUS,
}
