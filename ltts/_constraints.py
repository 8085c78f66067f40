"""Parameter constraints that several estimators share, for scikit-learn's parameter validation."""

from numbers import Integral, Real

from ltts._compat import Interval, StrOptions

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="both")
