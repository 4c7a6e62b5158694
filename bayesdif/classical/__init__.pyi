# Signatures for editors. A method works without a line here.
# ruff: noqa: F403
from bayesdif.classical.answers import *
from bayesdif.classical.approximate import *
from bayesdif.classical.area import *
from bayesdif.classical.calibration import *
from bayesdif.classical.closed_areas import *
from bayesdif.classical.common_scale import *
from bayesdif.classical.comparison import *
from bayesdif.classical.contingency import *
from bayesdif.classical.correlations import *
from bayesdif.classical.delta import *
from bayesdif.classical.dimensionality import *
from bayesdif.classical.envelopes import *
from bayesdif.classical.factor_analysis import *
from bayesdif.classical.indices import *
from bayesdif.classical.levels import *
from bayesdif.classical.nonparametric import *
from bayesdif.classical.parameter_tests import *
from bayesdif.classical.published import *
from bayesdif.classical.ratio import *
from bayesdif.classical.regression import *
from bayesdif.classical.simultaneous import *

__all__: list[str]
