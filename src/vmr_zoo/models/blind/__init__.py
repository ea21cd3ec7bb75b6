"""Blind baselines: what a benchmark gives away to a model that never sees the video."""

from vmr_zoo.models.blind.fixed_span import FixedSpan
from vmr_zoo.models.blind.query_only import QueryOnly

__all__ = ["FixedSpan", "QueryOnly"]
