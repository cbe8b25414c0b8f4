"""NumPy's functions on estimates. A further one is a row of `ARRANGEMENTS` or of `FUNCTIONS`.

Each is written in arithmetic, selections and sums of whole estimates. So it keeps their sources
and units, and works under every method.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from symprop.arrays import index_of, require_memory, require_same_index
from symprop.errors import SympropError
from symprop.methods.linear import FirstOrder
from symprop.model import Model
from symprop.nodes.base import first_estimate
from symprop.nodes.table import Table
from symprop.results import matrices
from symprop.results.arithmetic import NoSuchArithmetic, derived
from symprop.results.complex_estimate import ComplexEstimate
from symprop.results.estimate import Estimate
from symprop.results.gathering import arranged, as_estimate, nominal

# A maximum or a product of n rows takes n terms. Past this many, each has a shorter way.
_MOST_PAIRED = 64
MOST_CONTENDERS = 1000
_REACH = 8  # standard deviations, within which a row contends for the maximum


def applied(function: Any, args: Sequence[Any], options: Mapping[str, Any], name: str) -> Any:
    """Return a NumPy function of arguments among which is the estimate `name`."""
    title = function.__name__
    if function not in FUNCTIONS:
        raise NoSuchArithmetic(
            f"{title} does not take an estimate such as {name!r}. Apply it to .value, or "
            "propagate it in a Model, as a formula or a Function."
        )
    try:
        given = {key: own for key, own in options.items() if own is not None or key not in _UNUSED}
        if refused := given.keys() & _UNUSED:
            raise TypeError(f"it takes no {refused.pop()}")
        found = FUNCTIONS[function](*args, **given)
    except SympropError:
        raise
    except (TypeError, ValueError, LookupError) as error:
        raise NoSuchArithmetic(
            f"{title} cannot take the estimate {name!r} with these arguments: {error}."
        ) from None
    if isinstance(found, Estimate) and not any(found is arg for arg in args):
        return found.named(f"{title}({name if len(name) < 50 else '...'})")
    return found


_UNUSED = ("out", "dtype")


def _arrangement(function: Any, operand: Any, *args: Any, **options: Any) -> Estimate:
    _require_plain(*args, *options.values())
    if function in JOINS and isinstance(operand, list | tuple) and function is not np.block:
        return arranged(*operand, layout=lambda *each: function(each, *args, **options))
    return arranged(operand, layout=lambda numbers: function(numbers, *args, **options))


def _require_plain(*values: Any) -> None:
    if first_estimate(values) is not None:
        raise TypeError("a shape, an axis, a position or a condition must be exact")


def _where(condition: Any, x: Any, y: Any) -> Estimate:
    _require_plain(condition)
    found = arranged(x, y, layout=partial(np.where, np.asarray(condition)))
    for own in () if isinstance(found, ComplexEstimate) else (condition, x, y):
        index = own._index if isinstance(own, Estimate) else index_of(own)
        if index is not None and found.shape == index.shape:
            require_same_index(found._index, index, "the arguments of where")
            found._index = index
    return found


def _unlabelled(value: Any) -> Any:
    """As one estimate, whose shifted rows may meet."""
    estimate = as_estimate(value)
    if isinstance(estimate, ComplexEstimate):
        return ComplexEstimate(estimate.name, *map(_unlabelled, (estimate.real, estimate.imag)))
    return estimate if estimate._index is None else replace(estimate, _index=None)


def _along(x: Any, rows: Any, axis: int) -> Any:
    return x[(slice(None),) * normalize_axis_index(axis, len(x.shape)) + (rows,)]


def _lined_up(vector: Any, x: Any, axis: int) -> Any:
    """A flat estimate, turned to run along one axis of `x`."""
    after = len(x.shape) - 1 - normalize_axis_index(axis, len(x.shape))
    return vector[(slice(None),) + (None,) * after] if after and len(vector.shape) == 1 else vector


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Give `reduce(estimate, axes, ...)` NumPy's `axis` and `keepdims`."""

    def function(a: Any, axis: Any = None, *args: Any, keepdims: bool = False, **more: Any) -> Any:
        x = as_estimate(a)
        axes = normalize_axis_tuple(range(len(x.shape)) if axis is None else axis, len(x.shape))
        found = reduce(x, axes, *args, **more)
        return np.expand_dims(found, axes) if keepdims else found

    function.__qualname__ = "it"
    return function


def _lines(x: Any, axes: tuple[int, ...]) -> Any:
    """With those axes as one, at the end."""
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    last, length = range(-len(axes), 0), math.prod(x.shape[axis] for axis in axes)
    return arranged(x, layout=lambda own: np.moveaxis(own, axes, last).reshape(*kept, length))


def _in_pairs(combine: Any, lines: Any) -> Any:
    parts = [lines[..., k] for k in range(lines.shape[-1])]
    while len(parts) > 1:
        paired = map(combine, parts[::2], parts[1::2])
        parts = [*paired, *parts[len(parts) // 2 * 2 :]]
    return parts[0]


def _extreme(combine: Any, x: Any, axes: tuple[int, ...]) -> Any:
    lines = _lines(x, axes)
    if not lines.shape[-1] or isinstance(x, ComplexEstimate):
        raise ValueError("it needs real numbers, and at least one")
    if lines.shape[-1] > _MOST_PAIRED:
        value = nominal(lines) * (1 if combine is np.maximum else -1)
        reach = _REACH * FirstOrder(lines._term, "auto").std("total")
        highest = np.nan_to_num(value + reach, nan=np.inf)
        count = (highest > (value - reach).max(axis=-1, keepdims=True)).sum(axis=-1).max(initial=0)
        if count > MOST_CONTENDERS:
            raise SympropError(
                f"{count:,} rows of {x.name!r} lie so close that each could be the extreme, and "
                f"the limit is {MOST_CONTENDERS:,}. Select rows, or fit a peak to them."
            )
        best = np.argsort(-highest, axis=-1)[..., : max(count, _MOST_PAIRED)]
        lines = arranged(lines, layout=lambda own: np.take_along_axis(own, best, -1))
    return _in_pairs(combine, lines)


def _prod(x: Any, axes: tuple[int, ...]) -> Any:
    lines = _lines(x, axes)
    if not lines.shape[-1]:
        return as_estimate(np.ones(lines.shape[:-1]))
    if lines.shape[-1] <= MOST_CONTENDERS or isinstance(x, ComplexEstimate):
        return _in_pairs(np.multiply, lines)
    signs = np.sign(nominal(lines))
    return signs.prod(axis=-1) * np.exp(np.log(lines * signs).sum(-1))


def _var(x: Any, axes: tuple[int, ...], *, ddof: float = 0) -> Any:
    count = math.prod(x.shape[axis] for axis in axes)
    if count <= ddof:
        raise ValueError(f"{count} rows leave no degree of freedom")
    mean = x.mean(axes)
    deviation = x - (np.expand_dims(mean, axes) if mean.shape else mean)
    parts = (deviation.real, deviation.imag) if isinstance(x, ComplexEstimate) else (deviation,)
    return sum((part**2 for part in parts[1:]), parts[0] ** 2).sum(axes) / (count - ddof)


def _std(x: Any, axes: tuple[int, ...], *, ddof: float = 0) -> Any:
    found = np.sqrt(_var(x, axes, ddof=ddof))
    return found.to(_real(x)._unit.difference) if x.unit else found


def _average(x: Any, axes: tuple[int, ...], weights: Any = None) -> Any:
    if weights is None:
        return x.mean(axes)
    weights = as_estimate(weights)
    if weights.shape != x.shape:
        if len(axes) != 1 or weights.shape != (x.shape[axes[0]],):
            raise ValueError("give one weight for each element, or for each along the axis")
        weights = np.broadcast_to(_lined_up(weights, x, axes[0]), x.shape)
    shares = weights / np.sum(weights, axes, keepdims=len(axes) < len(x.shape))
    # As a mean, which temperatures in degC have though they have no sum.
    return _weighted_mean(x, shares * math.prod(x.shape[axis] for axis in axes), axes)


def _weighted_mean(x: Any, factors: Any, axes: tuple[int, ...]) -> Any:
    """For factors whose mean is 1."""
    if isinstance(x, ComplexEstimate):
        return (x * factors).mean(axes)
    plain = replace(x, _unit=None) * replace(as_estimate(factors), _unit=None)
    return replace(plain, _unit=x._unit).mean(axes)


def _nansum(x: Any, axes: tuple[int, ...]) -> Any:
    return _where(np.isnan(nominal(x)), 0, x).sum(axes)


def _nanmean(x: Any, axes: tuple[int, ...]) -> Any:
    present = ~np.isnan(nominal(x))
    with np.errstate(all="ignore"):
        factors = present / present.mean(axes, keepdims=True)
    return _weighted_mean(_where(present, x, 0), factors, axes)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    size = abs(as_estimate(x)) if ord in (1, np.inf) else as_estimate(x)
    rank = len(size.shape) if axis is None else np.size(axis)
    if ord is None or (ord, rank) in ((2, 1), ("fro", 2)):
        square = np.real(size * np.conj(size)) if isinstance(size, ComplexEstimate) else size**2
        found = np.sqrt(np.sum(square, axis, keepdims=keepdims))
        return found.to(size.unit) if size.unit else found
    if rank != 1 or ord not in (1, np.inf):
        raise ValueError("it gives a vector's norms 1, 2 and inf, and a matrix's Frobenius norm")
    return (np.sum if ord == 1 else np.max)(size, axis, keepdims=keepdims)


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x = _unlabelled(a)
    if n < 0:
        raise ValueError("its order must not be negative")
    if prepend is not None or append is not None:
        edge = list(x.shape)
        edge[axis] = 1
        ends = [as_estimate(own) for own in (prepend, x, append) if own is not None]
        x = np.concatenate([own if own.shape else np.broadcast_to(own, edge) for own in ends], axis)
    for _ in range(n):
        x = _along(x, slice(1, None), axis) - _along(x, slice(-1), axis)
    return x


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = _unlabelled(y)
    if y.unit and not isinstance(y, ComplexEstimate) and y._unit.offset:
        raise ValueError(f"it is in {y.unit}, so subtract a base temperature, or use .to('K')")
    if x is not None:
        x = _lined_up(_unlabelled(x), y, axis)
        dx = _diff(x, axis=normalize_axis_index(axis, len(y.shape)) - len(y.shape))
    return ((_along(y, slice(1, None), axis) + _along(y, slice(-1), axis)) * dx / 2).sum(axis)


def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """The slope of the parabola through each point and its neighbours."""
    f, found = _unlabelled(f), []
    axes = normalize_axis_tuple(range(len(f.shape)) if axis is None else axis, len(f.shape))
    spacings = spacings * len(axes) if len(spacings) == 1 else spacings or (1.0,) * len(axes)
    for along, spacing in zip(axes, spacings, strict=True):
        rows, x = np.arange(f.shape[along]), _unlabelled(spacing)
        if edge_order not in (1, 2) or len(rows) <= edge_order or x.shape not in ((), rows.shape):
            raise ValueError("it needs more rows than edge_order, and one spacing or one for each")
        x = _lined_up(x if x.shape else x * rows, f, along)
        chords = _diff(f, axis=along) / _diff(x, axis=0)
        left = (rows - 1).clip(0, len(rows) - 1 - edge_order)
        right = rows.clip(edge_order - 1, len(rows) - 2)
        share = ((x - x[left]) + (x - x[left + 1])) / (x[right + 1] - x[left])
        first, second = _along(chords, left, along), _along(chords, right, along)
        found.append(first + (second - first) * share)
    if not found:
        raise ValueError("it has no rows")
    return found[0] if len(found) == 1 else tuple(found)


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    """Level beyond the ends, as in NumPy."""
    x, xp, fp = as_estimate(x), _unlabelled(xp), _unlabelled(fp)
    if any(isinstance(own, ComplexEstimate) for own in (x, xp, fp)):
        raise TypeError("it needs real numbers, so take .real and .imag apart")
    x, knots = x.to(xp._unit) if xp._unit and x._unit else x, nominal(xp)
    if knots.ndim != 1 or knots.shape != fp.shape or len(knots) < 2 or any(np.diff(knots) <= 0):
        raise ValueError("xp must increase, and fp must have a value for each of its points")
    is_moving = xp._operand.uncertain
    ends = knots[[0, -1]] + is_moving * np.ptp(knots) * np.array([-10, 10])
    low, high = (replace(as_estimate(end), _unit=xp._unit) for end in ends)
    if is_moving:  # level pieces out to exact ends, which no draw of the points passes
        xp, fp = np.hstack([low, xp, high]), np.hstack([fp[0], fp, fp[-1]])
    x = _clip(x, low, high)
    if is_moving or x._operand.uncertain:  # a draw may fall between other points
        columns = [own if own._operand.uncertain or own._unit else nominal(own) for own in (xp, fp)]
        read = Model("y = interp(table, x)", table=Table(*columns), x=x).propagate(outputs=[])
        term, unit = read._terms["y"], read._units.get("y")
        found = derived("interp", term, [x, xp[0], fp[0]], unit, x._index)
        return found.to(fp._unit) if fp._unit else found
    left = (np.searchsorted(knots, nominal(x)) - 1).clip(0, len(knots) - 2)
    return fp[left] + (fp[left + 1] - fp[left]) * ((x - xp[left]) / (xp[left + 1] - xp[left]))


def _polyval(p: Any, x: Any) -> Any:
    x = as_estimate(x)
    first, *others = p if isinstance(p, list | tuple | np.ndarray) else _unlabelled(p)
    found = first if others else np.broadcast_to(as_estimate(first), x.shape)
    for coefficient in others:
        found = found * x + coefficient
    return found


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    x, low, high = as_estimate(a), min if a_min is None else a_min, max if a_max is None else a_max
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _matmul(a: Any, b: Any) -> Any:
    a, b = as_estimate(a), as_estimate(b)
    if not (a.shape and b.shape) or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not make a product")
    if len(b.shape) == 1:
        axis = -1
    elif len(a.shape) == 1:
        a, axis = a[:, None], -2
    else:
        a, b, axis = a[..., None], b[..., None, :, :], -2
    products = math.prod(np.broadcast_shapes(a.shape, b.shape))
    require_memory(10 * products, f"A matrix product of {products:,} terms", "Take fewer rows.")
    return (a * b).sum(axis)


def _dot(a: Any, b: Any) -> Any:
    a, b = as_estimate(a), as_estimate(b)
    if len(b.shape) > 2 and len(a.shape) > 1:
        raise ValueError("use @ for stacks of matrices")
    return _matmul(a, b) if a.shape and b.shape else a * b


def _angle_in(unit: str, factor: float, x: Any) -> Any:
    """An angle that has a unit is converted, and a plain number is multiplied."""
    return x.to(unit) if x.unit else x * factor


def _real(x: Any) -> Any:
    return x.real if isinstance(x, ComplexEstimate) else x


def _imag(x: Any) -> Any:
    return x.imag if isinstance(x, ComplexEstimate) else x - x


def _conj(x: Any) -> Any:
    return ComplexEstimate("", x.real, -x.imag) if isinstance(x, ComplexEstimate) else x


def _remainder(a: Any, b: Any) -> Any:
    a, b = as_estimate(a), as_estimate(b)
    return a - b * np.floor(a / b)


# These only move the elements of their first argument, or of a list of arrays.
JOINS = (np.stack, np.concatenate, np.hstack, np.vstack, np.column_stack, np.block)
ARRANGEMENTS = (
    *JOINS,
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.copy),
    *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.flip, np.roll),
    *(np.take, np.delete, np.repeat, np.tile, np.diag, np.diagonal, np.tril, np.triu),
    *(np.atleast_1d, np.atleast_2d),
)
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_arrangement, function) for function in ARRANGEMENTS},
    np.append: lambda arr, values, axis=None: arranged(
        arr, values, layout=partial(np.append, axis=axis)
    ),
    np.where: _where,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: len(a.shape),
    np.size: lambda a, axis=None: np.size(np.broadcast_to(0, a.shape), axis),
    np.sum: _reduction(lambda x, axes: x.sum(axes)),
    np.mean: _reduction(lambda x, axes: x.mean(axes)),
    np.cumsum: lambda a, axis=None: a.cumsum(axis),
    np.nansum: _reduction(_nansum),
    np.nanmean: _reduction(_nanmean),
    np.average: _reduction(_average),
    np.var: _reduction(_var),
    np.std: _reduction(_std),
    np.prod: _reduction(_prod),
    **dict.fromkeys((np.max, np.amax), _reduction(partial(_extreme, np.maximum))),
    **dict.fromkeys((np.min, np.amin), _reduction(partial(_extreme, np.minimum))),
    np.diff: _diff,
    np.gradient: _gradient,
    np.trapezoid: _trapezoid,
    np.interp: _interp,
    np.polyval: _polyval,
    np.clip: _clip,
    np.remainder: _remainder,
    np.floor_divide: lambda a, b: np.floor(as_estimate(a) / b),
    **dict.fromkeys((np.deg2rad, np.radians), partial(_angle_in, "rad", np.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), partial(_angle_in, "deg", 180 / np.pi)),
    np.real: _real,
    np.imag: _imag,
    np.conj: _conj,
    np.angle: lambda z, deg=False: np.arctan2(_imag(z), _real(z)) * (180 / np.pi if deg else 1),
    np.matmul: _matmul,
    np.dot: _dot,
    np.outer: lambda a, b: np.ravel(as_estimate(a))[:, None] * np.ravel(as_estimate(b)),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
    np.linalg.norm: _norm,
    np.linalg.solve: matrices.solve,
    np.linalg.inv: matrices.inv,
    np.linalg.det: matrices.det,
    np.linalg.eigvalsh: matrices.eigvalsh,
}
