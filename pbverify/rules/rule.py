"""`Rule`: one step of an optimiser, or a flow, as expressions in the state before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pbverify.rules.expr import OF_OBJECTIVE, UNKNOWNS, Expr, Kind, name, next_value, nodes


@dataclass(frozen=True)
class Origin:
    """What the code that a rule was traced from says, beyond the rule itself."""

    defaults: Mapping[str, float]  # for the hyperparameters that have one
    # The value at which the code starts each auxiliary variable: a scalar or a vector, in the
    # hyperparameters, d and the weights. A variable whose start is not known is left out.
    initial: Mapping[str, Expr]
    # True where the rule is the code's step only for weights that are one flat array, as when the
    # code takes a norm of each leaf. Refuse such a rule for any other model.
    single_leaf: bool
    notes: tuple[str, ...]  # sentences on how the rule differs from the code
    assumptions: tuple[str, ...] = ()  # sentences that limit a verdict, such as the shapes covered
    obstacle: str | None = None  # why no verdict on the rule would be one on the code
    dimension: int | None = None  # d, where the code was traced on given weights
    # The code's own value for each of the rule's unknown functions and constant vectors.
    bindings: Mapping[str, Any] = field(default_factory=dict)
    code: Any = None  # what was traced

    def __getstate__(self) -> dict[str, Any]:
        """Traced code cannot be pickled, and a finished result no longer runs it."""
        return vars(self) | {"code": None}

    @property
    def is_particular(self) -> bool:
        """Whether the code is only one case of the rule, and so may satisfy more claims."""
        return self.dimension is not None or bool(self.bindings)


@dataclass(frozen=True, eq=False)
class Rule:
    text: str
    state: Mapping[str, Kind]
    # Each state variable after the step (for a flow, its rate), with all temporaries substituted.
    updates: Mapping[str, Expr]
    temporaries: Mapping[str, Expr]  # their last values
    statements: tuple[tuple[str, Expr], ...]  # as written, for display only
    hyperparameters: tuple[str, ...]  # scalars, positive unless listed in `real`
    real: frozenset[str]
    matrices: tuple[str, ...]
    assumptions: tuple[Expr, ...]  # comparisons; on a vector, of every element
    weights: str | None  # None where the rule does not say which state is the model
    flow: bool
    origin: Origin | None = None  # for a rule traced from code
    vectors: tuple[str, ...] = ()  # constant
    noises: tuple[str, ...] = ()  # standard Gaussian vectors, drawn afresh at each step
    functions: Mapping[str, int] = field(default_factory=dict)  # how many vectors each takes
    potentials: tuple[str, ...] = ()
    defaults: Mapping[str, float] = field(default_factory=dict)  # of scalar hyperparameters
    # The default of a matrix, vector or function, as text such as "F(m) = tanh(m)".
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    # For a rule in a paper's notation: its statements as they were read, and what each name with
    # a time index, such as x_{t+1}, is called in them.
    plain: tuple[str, ...] = ()
    indexed: Mapping[str, str] = field(default_factory=dict)
    style: tuple[tuple[str, str], ...] = ()  # how indices such as x^k are rewritten, in claims too
    warnings: tuple[str, ...] = ()  # sentences on how the text may have been misread

    def __str__(self) -> str:
        return self.text

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that the rule gives a meaning to."""
        return (*self.state, *self.hyperparameters, *self.non_scalars, *self.temporaries)

    @property
    def non_scalars(self) -> tuple[str, ...]:
        """The declared names that are neither state nor numbers."""
        return (*self.matrices, *self.vectors, *self.noises, *self.functions, *self.potentials)

    @property
    def clock(self) -> str:
        """The name of the step number from 0, or of a flow's time."""
        return "t" if self.flow else "k"

    @property
    def implicit(self) -> tuple[str, ...]:
        """The state variables whose values after the step must be solved for."""
        unsolved = {part.value for part in nodes(*self.updates.values()) if part.op == "next"}
        return tuple(variable for variable in self.state if variable in unsolved)

    def before(self, variable: str) -> Expr:
        return name(variable, self.state[variable])

    def after(self, variable: str) -> Expr:
        """What `next(variable)` stands for."""
        if variable in self.implicit:
            return next_value(variable, self.state[variable])
        return self.updates[variable]

    def reads_state(self, expr: Expr) -> bool:
        """Whether `expr` can vary with anything but hyperparameters, `d` and the clock."""
        varying = {*self.state, *self.vectors, *self.noises}
        return any(
            part.op in ("next", *OF_OBJECTIVE, *UNKNOWNS)
            or (part.op == "name" and part.value in varying)
            for part in nodes(expr)
        )
