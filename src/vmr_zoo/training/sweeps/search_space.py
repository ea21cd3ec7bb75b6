"""The trials that a W&B sweep file's parameters describe."""

import math
import random
from collections.abc import Iterator
from itertools import count, product
from typing import Any

from vmr_zoo.errors import InputError, require

Trial = dict[str, Any]


def grid(parameters: dict[str, dict[str, Any]]) -> Iterator[Trial]:
    """Every combination. The first parameter changes slowest."""
    choices = {name: _choices(name, spec) for name, spec in parameters.items()}
    for name, values in choices.items():
        require(values is not None, f"A grid needs `values` for {name}, or whole numbers as its min and max.")
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


def samples(parameters: dict[str, dict[str, Any]], seed: int) -> Iterator[Trial]:
    """Random trials without end. One seed always gives the same ones."""
    rng = random.Random(seed)
    return ({name: _draw(name, spec, rng) for name, spec in parameters.items()} for _ in count())


def _choices(name: str, spec: dict[str, Any]) -> Any:
    require(isinstance(spec, dict), f"The parameter {name} needs `value`, `values`, or `min` and `max`.")
    if "value" in spec:
        return [spec["value"]]
    if "values" in spec:
        require(isinstance(spec["values"], list) and bool(spec["values"]), f"The values of {name} must be a list.")
        return spec["values"]
    bounds = spec.get("min"), spec.get("max")
    if all(type(x) is int for x in bounds) and spec.get("distribution", "int_uniform") == "int_uniform":
        require(spec["min"] <= spec["max"], f"The min of {name} is above its max.")
        return range(spec["min"], spec["max"] + 1)
    return None


def _draw(name: str, spec: dict[str, Any], rng: random.Random) -> Any:
    if choices := _choices(name, spec):
        return rng.choices(choices, spec.get("probabilities"))[0]
    try:
        low, high = float(spec["min"]), float(spec["max"])  # YAML reads 1e-4 as text.
    except (KeyError, TypeError, ValueError):
        raise InputError(f"The parameter {name} needs `value`, `values`, or numbers as `min` and `max`.") from None
    distribution = spec.get("distribution", "uniform")
    if distribution == "uniform":
        return rng.uniform(low, high)
    require(
        distribution == "log_uniform_values" and min(low, high) > 0,
        f"{name}: a local sweep draws from uniform, int_uniform, and log_uniform_values between positive bounds.",
    )
    return math.exp(rng.uniform(math.log(low), math.log(high)))
