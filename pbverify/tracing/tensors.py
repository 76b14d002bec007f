"""Torch tensors that hold JAX values, so that an optimiser's own code can be traced."""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import repeat
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from pbverify.errors import InputError
from pbverify.tracing.code import Untranslatable
from pbverify.tracing.host import on_host
from pbverify.tracing.torch_operations import CASTS, OPERATIONS, VIEWS

_MOST_PATHS = 64
_LARGEST_NATIVE = 10**6  # elements; its result's shape is found by running it
_ALIASES = {"detach", "detach_", "contiguous", "cpu", "requires_grad_", "double", "data"}
_ABOUT_SHAPE = {"size", "dim", "ndimension", "numel", "nelement", "is_complex", "is_floating_point"}
_ABOUT_SHAPE |= {"is_contiguous", "__len__", "__hash__", "stride", "element_size", "__get__"}
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow"}
_OPERATORS |= {"mod": "remainder", "floordiv": "floor_divide", "matmul": "matmul"}
_OPERATORS |= {"and": "logical_and", "or": "logical_or"}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Symbol(torch.Tensor):
    """A tensor, or with `is_number` a Python number, whose value is traced by JAX."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    __array_priority__ = 2000
    is_number = is_positive = is_parameter = False
    gradient: Any = None

    @staticmethod
    def of(value: Any, **flags: bool) -> "Symbol":
        with torch._C.DisableTorchFunction():
            made = torch.Tensor._make_subclass(Symbol, torch.empty((), dtype=torch.float64))
        cell = [jnp.asarray(value)]
        made.read, made.write = partial(cell.__getitem__, 0), partial(cell.__setitem__, 0)
        vars(made).update(flags)
        return made

    def assign(self, value: Any) -> "Symbol":
        old = self.read()
        if not (isinstance(value, jax.Array) and jax.typeof(value) == jax.typeof(old)):
            value = jnp.broadcast_to(jnp.asarray(value).astype(old.dtype), old.shape)
        self.write(value)
        return self

    def stand_in(self) -> torch.Tensor:
        """A real tensor of the same shape, which takes no memory."""
        value = self.read()
        kind = {"b": torch.bool, "i": torch.int64}.get(value.dtype.kind, torch.float64)
        return torch.ones((), dtype=kind).expand(value.shape)

    grad = property(lambda self: self.gradient, lambda self, new: setattr(self, "gradient", new))
    data = property(lambda self: self, lambda self, new: self.write(value_of(new)))
    requires_grad = property(lambda self: self.is_parameter)
    T = property(lambda self: apply("t", self))
    mT = property(lambda self: apply("transpose", self, -1, -2))

    def __bool__(self) -> bool:
        return _Path.current.decide(self.read())

    def __hash__(self) -> int:
        if self.is_number:  # a lookup in a set or a dictionary would fail to find it, in silence
            _Path.current.give_up("a traced number is looked up in a set or a dictionary")
        return id(self)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any) -> "Symbol":
        return Symbol.of(getattr(jnp, function.__name__)(*map(value_of, inputs)), is_number=True)

    def __getitem__(self, index: Any) -> "Symbol":
        where = jax.tree.map(value_of, index)
        if any(hasattr(part, "shape") for part in jax.tree.leaves(where)) or type(where) is list:
            return Symbol.of(self.read()[where])  # indexing by a tensor or a list makes a copy
        return _view(self, lambda x: x[where], lambda old, new: old.at[where].set(new))

    def __setitem__(self, index: Any, new: Any) -> None:
        where, old = jax.tree.map(value_of, index), self.read()
        if getattr(where, "dtype", None) == np.bool_ and where.shape == old.shape:
            self.assign(jnp.where(where, value_of(new), old))
        else:
            self.write(old.at[where].set(value_of(new)))

    def __iter__(self) -> Iterator["Symbol"]:
        return (self[index] for index in range(len(self.read())))

    def __neg__(self) -> "Symbol":
        return apply("neg", self)

    def __abs__(self) -> "Symbol":
        return apply("abs", self)

    def __invert__(self) -> "Symbol":
        return apply("logical_not", self)


def _define_operators() -> None:
    def in_place(name: str, left: Symbol, right: Any) -> Any:
        return apply(name if left.is_number else f"{name}_", left, right)

    def compare(name: str, left: Symbol, right: Any) -> Any:
        if left.is_positive and isinstance(right, int | float) and right <= 0:
            return getattr(operator, name)(1, 0)  # the rule assumes that it is positive
        return Symbol.of(_Path.current.once(getattr(operator, name), left.read(), value_of(right)))

    for short, name in _OPERATORS.items():
        setattr(Symbol, f"__{short}__", lambda a, b, name=name: apply(name, a, b))
        setattr(Symbol, f"__r{short}__", lambda a, b, name=name: apply(name, b, a))
        setattr(Symbol, f"__i{short}__", lambda a, b, name=name: in_place(name, a, b))
    for name in _COMPARISONS:
        setattr(Symbol, f"__{name}__", lambda a, b, name=name: compare(name, a, b))


_define_operators()


def value_of(thing: Any) -> Any:
    if isinstance(thing, Symbol):
        return thing.read()
    if isinstance(thing, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return (thing.double() if thing.is_floating_point() else thing).detach().numpy()
    return thing


def apply(name: str, *args: Any, **keywords: Any) -> Any:
    """The torch operation of this name. A final underscore means that it works in place."""
    if name.startswith("_foreach_"):
        columns = (arg if isinstance(arg, list | tuple) else repeat(arg) for arg in args)
        return [apply(name[9:], *row, **keywords) for row in zip(*columns, strict=False)]
    target, base = keywords.pop("out", None), name.removesuffix("_")
    for setting in ("memory_format", "device", "non_blocking", "requires_grad", "layout"):
        keywords.pop(setting, None)
    keywords = {key: value for key, value in keywords.items() if value is not None}
    if base in ("to", "type", "type_as", "float", "half", "bfloat16"):
        types = (
            CASTS.get(str(x).removeprefix("torch."))
            for x in (base, *args[1:], *keywords.values())
            if not isinstance(x, Symbol)
        )
        return _cast(args[0], next(filter(None, types), None))
    values, named = jax.tree.map(value_of, (args, keywords))
    if base in VIEWS:
        view = _reordering(args[0], lambda x: VIEWS[base](x, *values[1:], **named))
        if name == base:
            return view
        args[0].write(view.read())
        return args[0]
    if base not in OPERATIONS:
        result = _natively(base, values, named)
    elif named:
        result = OPERATIONS[base](*values, **named)
    else:
        result = _Path.current.once(OPERATIONS[base], *values)
    if name != base or target is not None:
        return (args[0] if target is None else target).assign(result)
    tensors = [x for x in jax.tree.leaves((args, keywords)) if isinstance(x, torch.Tensor)]
    is_number = base == "item" or (
        base in _OPERATORS.values() and all(getattr(x, "is_number", 0) for x in tensors)
    )
    return jax.tree.map(partial(Symbol.of, is_number=is_number), result)


def _cast(tensor: Symbol, kind: Any) -> Symbol:
    old = tensor.read()
    if kind is None or kind == old.dtype:
        return tensor
    if kind == jnp.float32 and old.dtype == jnp.float64:  # for weights in float32, the same tensor
        return _view(tensor, lambda x: x.astype(kind).astype(x.dtype), lambda _, new: new)
    return Symbol.of(old.astype(kind))


def _view(base: Symbol, get: Callable[[Any], Any], put: Callable[[Any, Any], Any]) -> Symbol:
    view = Symbol.of(0.0)
    view.read, view.write = lambda: get(base.read()), lambda new: base.write(put(base.read(), new))
    return view


def _reordering(base: Symbol, get: Callable[[Any], Any]) -> Symbol:
    """A view that holds each element once. It is undone by its own transpose."""
    return _view(base, get, lambda old, new: jax.linear_transpose(get, old)(new)[0])


def _natively(name: str, args: Any, keywords: Any) -> Any:
    """An operation that has no JAX counterpart here, run by torch itself."""
    if name.startswith(("rand", "normal", "uniform", "bernoulli", "multinomial", "dropout")):
        raise NotImplementedError(f"torch.{name} draws random numbers")
    module, _, short = name.partition("_")
    if module in ("linalg", "special"):
        function = getattr(getattr(torch, module), short)
    else:
        function = getattr(torch.Tensor, name, None) or getattr(torch, name)
    leaves, structure = jax.tree.flatten((args, keywords))
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)]
    others = [None if i in positions else leaf for i, leaf in enumerate(leaves)]

    def call(arrays: Sequence[Any]) -> list[np.ndarray]:
        tensors = dict(zip(positions, map(torch.tensor, arrays), strict=True))
        given, named = jax.tree.unflatten(
            structure, [tensors.get(i, leaf) for i, leaf in enumerate(others)]
        )
        result = function(*given, **named)
        return [x.numpy() for x in (result if isinstance(result, tuple) else [result])]

    # The identity is an argument for which every matrix operation is defined.
    arrays = [jnp.asarray(leaves[i]) for i in positions]
    kinds = [float if jnp.issubdtype(x.dtype, jnp.floating) else x.dtype for x in arrays]
    units = [np.eye(x.shape[-2], x.shape[-1]) if x.ndim > 1 else 0.0 for x in arrays]
    if sum(x.size for x in arrays) > _LARGEST_NATIVE:
        raise NotImplementedError(f"torch.{name} is not traced on tensors as large as these")
    with torch._C.DisableTorchFunction():
        like = call(
            [
                np.broadcast_to(u, x.shape).astype(t)
                for u, x, t in zip(units, arrays, kinds, strict=True)
            ]
        )
    results = on_host(call, like, arrays)
    return results[0] if len(results) == 1 else tuple(results)


class _Tracing(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if not any(isinstance(x, Symbol) for x in jax.tree.leaves((args, list(kwargs.values())))):
            if name.startswith(("rand", "normal")):
                return _natively(name, args, kwargs)
            result = function(*args, **kwargs)
            if type(result) is not torch.Tensor:
                return result
            value = value_of(result)
            return Symbol.of(value if value.ndim else _Path.current.once(jnp.asarray, value[()]))
        if name in _ABOUT_SHAPE:
            return function(args[0].stand_in(), *args[1:], **kwargs)
        if name in ("__float__", "__int__", "__index__", "numpy", "tolist", "__array__"):
            _Path.current.give_up(f"{name} needs a plain value")
        return args[0] if name in _ALIASES else apply(name, *args, **kwargs)


class _Path:
    """One way through the `if` statements that depend on traced values."""

    current: "_Path"
    obstacle = ""

    def __init__(self, answers: Sequence[bool]) -> None:
        self.answers, self.conditions = list(answers), list[Any]()
        self._results: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def give_up(self, cause: str) -> NoReturn:
        """The cause is kept, since the code may catch the error and go another way."""
        self.obstacle = cause
        raise TypeError(cause)

    def decide(self, condition: Any) -> bool:
        if not any(condition is known for known in self.conditions):
            self.conditions.append(condition)
        if len(self.conditions) > _MOST_PATHS:
            raise NotImplementedError("a loop's length depends on values")
        self.answers += [True] * (len(self.conditions) - len(self.answers))
        return next(
            a for a, c in zip(self.answers, self.conditions, strict=False) if c is condition
        )

    def once(self, function: Callable[..., Any], *values: Any) -> Any:
        """The same operation gives the very same value, so that a path decides a test once."""
        if not all(isinstance(x, jax.Array | np.generic | int | float) for x in values):
            return function(*values)  # a list or a NumPy array may have changed
        key = function, *(id(x) if isinstance(x, jax.Array) else repr(x) for x in values)
        if key not in self._results:
            self._results[key] = function(*values), values  # which keeps their ids in use
        return self._results[key][0]


def on_all_paths(function: Callable[[], Any], kinds: Sequence[type]) -> Any:
    """The result of code that branches on traced values, with the branches joined by `where`.

    `kinds` are the classes whose code is being run.
    """
    budget = iter(range(_MOST_PATHS))

    def explore(answers: Sequence[bool]) -> Any:
        if next(budget, None) is None:
            raise NotImplementedError(f"it has over {_MOST_PATHS} paths")
        _Path.current = path = _Path(answers)
        result = function()
        if path.obstacle:
            path.give_up(path.obstacle)
        for index in reversed(range(len(answers), len(path.conditions))):
            other = explore([*path.answers[:index], False])
            result = jax.tree.map(
                partial(jnp.where, path.conditions[index].reshape(())), result, other
            )
        return result

    with _Tracing(), _lenient_builtins(kinds):
        try:
            return explore([])
        except InputError:
            raise
        except Exception as error:  # the same code has run on real tensors
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
            raise Untranslatable(f"PyTorch code that cannot be traced ({cause})") from error


class _Float(type):
    """Stands for `float`, and leaves a traced number as it is."""

    def __call__(cls, value: Any = 0.0) -> Any:
        return apply("item", value * 1.0) if isinstance(value, Symbol) else float(value)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float) or getattr(value, "is_number", False)


class _Math:
    """Stands for the module `math`."""

    def __getattr__(self, name: str) -> Any:
        plain = getattr(math, name)
        return _lenient(plain, name) if callable(plain) else plain


def _lenient(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        if keywords or not any(isinstance(arg, Symbol) for arg in args):
            return plain(*args, **keywords)
        values = [*map(value_of, args)]
        if name in ("maximum", "minimum"):
            return Symbol.of(reduce(getattr(jnp, name), values), is_number=True)
        return Symbol.of(getattr(jnp, name)(*values), is_number=True)

    return call


@contextmanager
def _lenient_builtins(kinds: Sequence[type]) -> Iterator[None]:
    """Lets `math.sqrt`, `max`, `min` and `float` take traced numbers, in the modules of `kinds`."""
    methods = (
        inspect.unwrap(x) for kind in kinds for x in vars(kind).values() if inspect.isfunction(x)
    )
    scopes = {id(x.__globals__): x.__globals__ for x in methods}
    scopes.pop(id(vars(sys.modules[torch.optim.Optimizer.__module__])), None)
    common = {"max": _lenient(max, "maximum"), "min": _lenient(min, "minimum")}
    common["float"] = _Float("float", (), {})
    undo = []
    for scope in scopes.values():
        changes = {key: x for key, x in common.items() if key not in scope}
        for key, value in scope.items():
            if value is math:
                changes[key] = _Math()  # type: ignore[assignment]
            elif inspect.isbuiltin(value) and value.__module__ == "math":
                changes[key] = _lenient(value, value.__name__)
        undo.append((scope, changes, {key: scope[key] for key in changes if key in scope}))
        scope.update(changes)
    try:
        yield
    finally:
        for scope, changes, kept in undo:
            scope.update(kept)
            for key in changes.keys() - kept.keys():
                del scope[key]
