"""The working memory of a traced computation, estimated before it is compiled."""

import math
from collections.abc import Sequence
from typing import Any

from jax.extend.core import jaxprs_in_params


def _bytes(variable: Any) -> int:
    kind = variable.aval
    return math.prod(kind.shape) * kind.dtype.itemsize if hasattr(kind, "dtype") else 0


def peak_bytes(jaxpr: Any, followed: Sequence[bool]) -> int:
    """The most bytes held at once by the values that are computed from the `followed` inputs.

    The flags stand for the last inputs. The estimate is high where the compiler fuses values away.
    """
    last_use = {id(v): step for step, equation in enumerate(jaxpr.eqns) for v in equation.invars}
    last_use |= {id(v): len(jaxpr.eqns) for v in jaxpr.outvars}
    inputs = zip(jaxpr.invars[::-1], followed[::-1], strict=False)
    live, held, peak = {id(v): 0 for v, follow in inputs if follow}, 0, 0
    for step, equation in enumerate(jaxpr.eqns):
        flags = [id(v) in live for v in equation.invars]
        if not any(flags):
            continue
        results = {id(v): _bytes(v) for v in equation.outvars}
        within = (peak_bytes(inner, flags) for inner in jaxprs_in_params(equation.params))
        peak = max(peak, held + max([sum(results.values()), *within]))
        live |= results
        held += sum(results.values())
        for name in {*map(id, equation.invars), *results}:
            if last_use.get(name, step) == step:
                held -= live.pop(name, 0)
    return peak
