"""Where a pipeline's time goes. One observer wraps every operator; none knows that it is timed."""

from feedline.profiling.measure import profile
from feedline.profiling.report import Profile

__all__ = ["Profile", "profile"]
