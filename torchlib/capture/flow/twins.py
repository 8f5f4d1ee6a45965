"""Twins of `len`, `int`, `range`, `math.log` and other functions that demand plain numbers.

A rewritten function calls them in place of the originals. They keep sizes and values symbolic.
"""

import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from torchlib._torch import pytree
from torchlib.capture.flow.arrays import NUMPY_TWINS, Array
from torchlib.capture.flow.branches import choose, truth
from torchlib.capture.flow.comprehensions import collect
from torchlib.capture.flow.lists import GrowingList
from torchlib.capture.flow.loops import negation, rows_of
from torchlib.capture.rewriting.sites import Site
from torchlib.capture.tracer.numbers import ACTIVE, SYMBOLIC, Bool, active, as_float, node_of, of_floats
from torchlib.capture.tracer.rows import Rows, count_between, insist
from torchlib.capture.tracer.tensor import Traced

Function = Callable[..., Any]
_FLAGS = Site(("a flag that is passed to C++",))
_LISTING = Site(("a loop that a built-in function makes",))


def twin(function: Any) -> Any:
    """The function itself if it has none, and on another thread than that of a trace."""
    if ACTIVE.get() is None:
        return function
    if id(function) in _TWINS:
        return _TWINS[id(function)]
    if type(function) in (types.BuiltinMethodType, types.MethodType):
        owner, name = function.__self__, getattr(function, "__name__", "")
        if type(owner) is torch.Size and name == "numel":
            return lambda: math.prod(owner)
        if type(owner) is Traced and name == "tolist":
            return lambda: _tolist(owner)
        if type(owner) is Traced and name in _CUTS:
            return functools.partial(_cutting(name, getattr(Traced, name)), owner)
        if str(getattr(function, "__module__", "")).startswith("torch") or isinstance(owner, torch.Tensor):
            return (
                functools.partial(_with_flags, function)
                if type(function) is types.BuiltinMethodType
                else function
            )
    return function


def _with_flags(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """C++ takes no symbolic flag for a `bool`, such as `is_causal`, so each outcome gets its own call."""
    flag = next((x for x in (*args, *kwargs.values()) if type(x) is Bool), None)
    try:
        return function(*args, **kwargs)
    except TypeError:
        if flag is None:
            raise

    def call(outcome: bool) -> Any:
        plain = lambda x: outcome if x is flag else x
        return _with_flags(function, *map(plain, args), **{name: plain(x) for name, x in kwargs.items()})

    return choose(truth(flag), lambda: call(True), lambda: call(False), _FLAGS)


def has_twin(function: Any) -> bool:
    return id(function) in _TWINS


def iterating_twin(function: Any) -> Any:
    """For a call whose result goes straight to a loop."""
    return (ACTIVE.get() and _ITERATING.get(id(function))) or twin(function)


def _len(x: Any) -> Any:
    if isinstance(x, Traced) and type(x).__len__ is torch.Tensor.__len__ and x.dim():
        return x.shape[0]
    return x.length if isinstance(x, Rows) else len(x)


def _numbers(args: Iterable[Any]) -> list[Any]:
    return [x.item() if isinstance(x, Traced) else x for x in args]


def _on_numbers(original: Function, symbolic: Function) -> Function:
    def twin(*args: Any, **kwargs: Any) -> Any:
        numbers = _numbers(args)
        is_symbolic = any(isinstance(x, SYMBOLIC) for x in numbers)
        return symbolic(*numbers, **kwargs) if is_symbolic else original(*numbers, **kwargs)

    return twin


def _extreme(original: Function, beats: Any, of_numbers: Any, of_tensor: Any) -> Function:
    def of_two(a: Any, b: Any) -> Any:
        if len({(x.dtype, x.dim()) for x in (a, b) if torch.is_tensor(x)}) == 1:
            return torch.where(beats(b, a), b, a)
        if not all(isinstance(x, int | float) for x in (a, b)):
            return original(a, b)
        hints = [node_of(x).known_hint for x in (a, b)]
        # Of an int and a float, Python gives either as it is. The graph would always give a float.
        is_int = None not in hints and type(hints[0]) is not type(hints[1]) and type(original(hints)) is int
        return original(a, b) if is_int else of_numbers(a, b)

    def twin(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return original(*args, **kwargs)
        if len(args) == 1 and isinstance(x := args[0], Traced) and x.dim() == 1 and not x.is_floating_point():
            return of_tensor(x)
        if len(args) == 1 and isinstance(x, Rows) and (numbers := _as_tensor(x)) is not None:
            return of_tensor(numbers).item()
        items = list(args[0]) if len(args) == 1 else args
        is_traced = any(isinstance(x, (Traced, *SYMBOLIC)) for x in items)
        return functools.reduce(of_two, items) if is_traced else original(items)

    return twin


def _as_tensor(items: Rows) -> torch.Tensor | None:
    """A dynamic number of Python ints as a tensor."""
    is_ints = type(items) is GrowingList and items.form.kind and items.form.kind.python is int
    return items.data if is_ints else None


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is GrowingList and (kind := items.form.kind):
        if not issubclass(kind.python, torch.Tensor):
            return start + items.data.sum().item()
        torch._assert(items.length > 0, "the sum of no tensors is no tensor")
        return start + items.stack().sum(0, dtype=None if kind.dtype == torch.bool else kind.dtype)
    return sum(items, start)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], SYMBOLIC):
        return args[0].node.kind
    return args[0].kind if len(args) == 1 and isinstance(args[0], Rows) else type(*args, **kwargs)


def _flag(x: Any) -> Any:
    if type(x) is Bool:
        active().identity_tests.has_flags = True
    return x


def _any(items: Iterable[Any], wanted: bool = True) -> Any:
    """Whether the truth of some item is `wanted`. It goes on past an item that only the inputs decide."""
    if isinstance(items, Traced) and items.dim() == 1:
        return (items.bool() == wanted).any().item()
    found: Any = False
    for x in items:
        if (is_wanted := truth(x) if wanted else negation(truth(x))) is True:
            return True
        found = is_wanted if found is False else found if is_wanted is False else found | is_wanted
    return found


def _range(*args: Any) -> Any:
    numbers = _numbers(args)
    if not any(isinstance(x, torch.SymInt) for x in numbers) or not all(isinstance(x, int) for x in numbers):
        return range(*numbers)
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    count = count_between(start, stop, step) if step > 0 else count_between(stop, start, -step)
    return Rows(count, lambda at: start + at * step, lambda: range(*numbers), range)


def _zip(*sequences: Any, strict: bool = False) -> Any:
    rows = [rows_of(x) for x in sequences]
    indexed = [x.frozen() if x is not None else y for x, y in zip(rows, sequences)]
    if all(x is None for x in rows) or not all(isinstance(x, Rows | torch.Tensor) for x in indexed):
        return zip(*sequences, strict=strict)
    lengths = [*map(_len, indexed)]
    for length in lengths[1:] if strict else ():
        insist(length == lengths[0], "the arguments of zip differ in length")
    at = lambda index: tuple(x.at(index) if isinstance(x, Rows) else x[index] for x in indexed)
    return Rows(functools.reduce(torch.sym_min, lengths), at, lambda: [*zip(*sequences)])


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (rows := rows_of(iterable)) is None:
        return enumerate(iterable, start)
    return Rows(rows.length, lambda at: (start + at, rows.at(at)), lambda: [*enumerate(iterable, start)])


def _reversed(items: Any) -> Any:
    return (
        reversed(items) if isinstance(items, torch.Tensor) or (rows := rows_of(items)) is None else rows[::-1]
    )


def _copying(original: Function) -> Function:
    """`list` and `tuple`."""

    def twin(*args: Any) -> Any:
        if not args or (rows := rows_of(args[0])) is None:
            return original(*args)
        return original(items) if type(items := _listed(rows)) is list else items

    return twin


def _listed(rows: Rows) -> Any:
    """A list of its own, which can grow."""
    if rows.kind is range:
        return GrowingList.of_numbers(_LISTING, rows.at(torch.arange(rows.length)))
    return collect(rows, lambda x: [x], _LISTING) if type(rows) is Rows else rows.frozen()


def _map(function: Function, *sequences: Any, **kwargs: Any) -> Any:
    """Of a dynamic length, it is worked out at once."""
    if kwargs or not isinstance(rows := _zip(*sequences), Rows):
        return map(twin(function), *sequences, **kwargs)
    return collect(rows, lambda items: [twin(function)(*items)], _LISTING)


def _product(*sequences: Any, **kwargs: Any) -> Any:
    if kwargs or not any(map(_is_dynamic, sequences)) or not all(isinstance(x, range) for x in sequences):
        return itertools.product(*sequences, **kwargs)
    lengths = [*map(_len, sequences)]
    item = lambda x, at: x.at(at) if isinstance(x, Rows) else x.start + at * x.step
    at = lambda index: tuple(
        item(x, index // math.prod(lengths[k + 1 :]) % lengths[k]) for k, x in enumerate(sequences)
    )
    return Rows(math.prod(lengths), at, lambda: [*itertools.product(*sequences)])


def _is_dynamic(items: Any) -> bool:
    return rows_of(items) is not None


def _unbind(x: torch.Tensor, dim: int = 0) -> tuple[Any, Function]:
    return x.shape[dim], lambda at: x.select(dim, at)


def _split(x: torch.Tensor, split_size: Any = None, dim: int = 0, split_size_or_sections: Any = None) -> Any:
    size = split_size_or_sections if split_size is None else split_size
    if isinstance(size, Rows) and (sizes := _as_tensor(size)) is not None:
        insist(sizes.sum() == x.shape[dim], "the sizes of a split do not add up")
        ends = sizes.cumsum(0)
        return size.length, lambda at: x.narrow(dim, (ends - sizes)[at].item(), sizes[at].item())
    if not isinstance(size, int):
        return None, None
    piece = lambda at: torch.ops.aten.slice.Tensor(x, dim, at * size, (at + 1) * size)
    return torch.sym_max(count_between(0, x.shape[dim], size), 1), piece


def _chunk(x: torch.Tensor, chunks: int, dim: int = 0) -> Any:
    """There may be fewer pieces than `chunks`, though not of an empty axis."""
    size = torch.sym_max(count_between(0, x.shape[dim], chunks), 1)
    count, piece = _split(x, size, dim)
    return count + (chunks - 1) * (x.shape[dim] == 0), piece


def _tolist(x: Traced) -> Any:
    if not x.dim() or x.is_complex() or not any(isinstance(n, torch.SymInt) for n in x.shape):
        return x.tolist()
    if x.dim() == 1:
        return GrowingList.of_numbers(_LISTING, x)
    copy = x.clone()
    rows = Rows(x.shape[0], lambda at: _tolist(copy[at]), copy.tolist, list)
    return rows if _is_dynamic(rows) else [*map(_tolist, copy)]


_CUTS: dict[str, Function] = {"unbind": _unbind, "split": _split, "chunk": _chunk}


def _cutting(name: str, original: Function) -> Function:
    """A function that cuts a tensor into a number of pieces that may be dynamic."""

    def twin(*args: Any, **kwargs: Any) -> Any:
        count: Any
        piece: Any
        count, piece = _CUTS[name](*args, **kwargs) if args and type(args[0]) is Traced else (0, None)
        if not isinstance(count, torch.SymInt):
            return original(*args, **kwargs)
        return Rows(count, piece, lambda: original(*args, **kwargs))

    return twin


def _from_data(original: Function) -> Function:
    """`torch.from_numpy` and its like."""

    def twin(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Rows):
            return (
                original(items, *args[1:], **kwargs)
                if type(items := _listed(args[0])) is list
                else Rows.__torch_function__(original, (), (items, *args[1:]), kwargs)
            )
        if not args or type(args[0]) is not Array:
            return original(*args, **kwargs)
        return args[0].tensor.to(kwargs.get("device"), kwargs.get("dtype"), copy=original is torch.tensor)

    return twin


def _of_a_type(original: Function, dtype: torch.dtype | None) -> Function:
    """`torch.Tensor([n])` and its like."""

    def twin(*args: Any, **kwargs: Any) -> Any:
        if (
            kwargs
            or len(args) != 1
            or type(args[0]) is not list
            or not any(isinstance(x, SYMBOLIC) for x in args[0])
        ):
            return original(*args, **kwargs)
        return torch.tensor(args[0], dtype=dtype or torch.get_default_dtype())

    return twin


def _joining(original: Function) -> Function:
    """`torch.cat` and `torch.stack`, of pieces that no list holds yet."""

    def twin(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Rows:
            args = _listed(args[0]), *args[1:]
        return original(*args, **kwargs)

    return twin


def _jacobian(func: Function, inputs: Any, create_graph: bool = False, *_: Any, **__: Any) -> Any:
    """All rows at once, where the original would loop over them."""
    args = inputs if isinstance(inputs, tuple) else (inputs,)
    result = torch.func.jacrev(func, tuple(range(len(args))) if isinstance(inputs, tuple) else 0)(*args)
    return result if create_graph else pytree.tree_map(torch.detach, result)


def _log(x: Any, base: Any = None) -> Any:
    return of_floats("aten::log", math.log, x) / (1 if base is None else _TWINS[id(math.log)](base))


_MATH: dict[str, Function] = {
    **{
        name: functools.partial(of_floats, f"aten::{name}", getattr(math, name))
        for name in (
            *("exp", "expm1", "log2", "log10", "log1p", "erf", "erfc", "lgamma", "hypot", "fmod", "copysign"),
            *(
                "sin",
                "cos",
                "tan",
                "asin",
                "acos",
                "atan",
                "atan2",
                "sinh",
                "cosh",
                "tanh",
                "asinh",
                "acosh",
                "atanh",
            ),
        )
    },
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc")},
    "log": _log,
    "sqrt": lambda x: x.__sym_sqrt__(),
    "isqrt": lambda n: (root := math.floor(n.__sym_sqrt__())) - (root * root > n),
    "pow": lambda x, y: as_float(x) ** as_float(y),
    "exp2": lambda x: 2.0 ** as_float(x),
    "fabs": lambda x: abs(as_float(x)),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(as_float(x)) == math.inf,
    "isfinite": lambda x: abs(as_float(x)) < math.inf,
    "gcd": lambda *numbers: functools.reduce(torch.gcd, map(torch.tensor, numbers)).item(),
    "lcm": lambda *numbers: functools.reduce(torch.lcm, map(torch.tensor, numbers)).item(),
}
_TWINS: dict[int, Function] = {
    id(len): _len,
    id(int): _on_numbers(int, lambda x: x + 0 if type(x) is Bool else math.trunc(x)),
    id(float): _on_numbers(float, as_float),
    id(bool): lambda x=False: _flag(truth(x)),
    id(max): _extreme(max, operator.gt, torch.sym_max, torch.amax),
    id(min): _extreme(min, operator.lt, torch.sym_min, torch.amin),
    id(sum): _sum,
    id(any): lambda items: _flag(_any(items)),
    id(all): lambda items: _flag(negation(_any(items, False))),
    id(range): _range,
    id(reversed): lambda items: _reversed(items) if isinstance(items, Rows) else reversed(items),
    id(type): _type,
    id(list): _copying(list),
    id(tuple): _copying(tuple),
    id(map): _map,
    id(operator.index): lambda x: x if isinstance(x, torch.SymInt) else operator.index(x),
    id(isinstance): lambda x, kinds: isinstance(x, kinds) or (type(x) is Bool and isinstance(True, kinds)),
    id(torch.Tensor): _of_a_type(torch.Tensor, None),
    **{
        id(kind): _of_a_type(kind, kind.dtype)
        for kind in (torch.FloatTensor, torch.LongTensor, torch.IntTensor)
    },
    id(torch.autograd.functional.jacobian): _jacobian,
    id(torch.cat): _joining(torch.cat),
    id(torch.stack): _joining(torch.stack),
    id(torch.split): _cutting("split", torch.split),
    id(torch.chunk): _cutting("chunk", torch.chunk),
    id(torch.unbind): _cutting("unbind", torch.unbind),
    **{id(function): _from_data(function) for function in (torch.from_numpy, torch.tensor, torch.as_tensor)},
    **{
        id(getattr(math, name)): _on_numbers(getattr(math, name), symbolic)
        for name, symbolic in _MATH.items()
    },
    **{id(getattr(np, name)): function for name, function in NUMPY_TWINS.items()},
}
_ITERATING: dict[int, Function] = {
    id(zip): _zip,
    id(enumerate): _enumerate,
    id(reversed): _reversed,
    id(itertools.product): _product,
}
