"""The types of a random program, and what is known at each point of it."""

from dataclasses import dataclass, field, replace

FLOATS = ("FLOAT", "DOUBLE")
INTEGERS = ("INT64", "INT32")
NUMERIC = (*FLOATS, *INTEGERS)
NUMPY = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "INT64": "int64",
    "INT32": "int32",
    "BOOL": "bool",
}
ANY = "?"
"""A first axis of any length, which may change whenever the variable is assigned."""

# Few, so that functions shadow each other's, and like those that the converter makes up.
_NAMES = ("h", "x", "y", "i", "h_1", "state", "return_val", "body", "X_1", "going", "T", "const")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple = ()

    @property
    def is_ragged(self):
        return ANY in self.shape

    @property
    def row(self):
        return Tensor(self.dtype, self.shape[1:])

    def __str__(self):
        return f"{self.dtype}{list(self.shape) or ''}"


@dataclass(frozen=True)
class Number:
    """A Python number, whether or not its value is known at conversion."""

    is_float: bool = False


@dataclass(frozen=True)
class Accumulator:
    """A Python number or a NumPy array, until tensors of this type are added to it."""

    tensor: Tensor


@dataclass(frozen=True)
class Array:
    """A NumPy array that may change. Its name and this ``suffix`` can meet such a tensor."""

    tensor: Tensor
    suffix: str = ""


@dataclass(frozen=True)
class Maybe:
    """A parameter that is None or a tensor."""

    tensor: Tensor


@dataclass(frozen=True)
class Rows:
    """A list that is appended to, and stacked afterwards."""

    row: Tensor


@dataclass(frozen=True)
class Closure:
    """A nested function, which reads outer variables as they are when it is called."""

    parameter: Tensor
    result: Tensor


@dataclass(frozen=True)
class Nest:
    form: str
    parts: tuple

    def build(self, items):
        if self.form == "dict":
            return "{" + ", ".join(f"'k{k}': {item}" for k, item in enumerate(items)) + "}"
        pattern = {"tuple": "({},)", "list": "[{}]", "Pair": "Pair({})"}[self.form]
        return pattern.format(", ".join(items))

    def access(self, index):
        if self.form == "Pair":
            return (".first", ".second")[index]
        return f"['k{index}']" if self.form == "dict" else f"[{index}]"


def leaves(text, kind):
    """The text and the type of each part of a value that is no nest."""
    if not isinstance(kind, Nest):
        return [(text, kind)]
    return [
        leaf for k, part in enumerate(kind.parts) for leaf in leaves(text + kind.access(k), part)
    ]


def symbols(*kinds):
    tensors = [leaf for kind in kinds for _, leaf in leaves("", kind) if isinstance(leaf, Tensor)]
    return sorted({size for tensor in tensors for size in tensor.shape if is_symbol(size)})


def is_symbol(size):
    return isinstance(size, str) and size != ANY


class Dice:
    """Every choice comes from ``below(n)``. The choice 0 is the simplest, to help shrinking."""

    def __init__(self, below):
        self.below = below

    def pick(self, options):
        return options[self.below(len(options))] if len(options) > 1 else options[0]

    def one_in(self, count):
        return self.below(count) == count - 1

    def between(self, low, high):
        return low + self.below(high - low + 1)

    def first_of(self, weighted, *args):
        """What a maker gives, chosen by weight from those that do not answer None."""
        makers = [maker for maker, weight in weighted.items() for _ in range(weight)]
        while makers:
            chosen = self.pick(makers)
            if (made := chosen(*args)) is not None:
                return made
            makers = [maker for maker in makers if maker != chosen]
        return None


@dataclass
class Scope:
    """The variables of one block. Those that it declares are not read after it."""

    variables: dict = field(default_factory=dict)
    fixed: set = field(default_factory=set)
    """Not assigned here: captures, and what a loop needs in order to end."""
    pinned: set = field(default_factory=set)
    """Never hidden: the variables that tell the symbolic sizes."""
    positive: frozenset = frozenset()
    """The symbols that cannot be 0 here, as a loop over an axis of that size is running."""
    unread: list = field(default_factory=list)
    in_loop: bool = False
    in_helper: bool = False
    """Inside an undecorated function, where `+=` changes a NumPy array in place."""
    depth: int = 0

    def block(self, *, is_loop=False):
        return Scope(
            dict(self.variables),
            set(self.fixed),
            set(self.pinned),
            self.positive,
            in_loop=self.in_loop or is_loop,
            in_helper=self.in_helper,
            depth=self.depth + 1,
        )

    def closure(self, dice):
        """The scope of a nested function, which takes some of the outer names for its own."""
        seen = {
            name: kind
            for name, kind in self.variables.items()
            if name in self.pinned or not (isinstance(kind, Rows) or dice.one_in(4))
        }
        return replace(self.block(), variables=seen, fixed=set(seen), in_loop=False)

    def declare(self, dice, kind):
        name = dice.pick(_NAMES)
        while name in self.variables:
            name += "_1" if len(name) > 4 else "1"
        self.variables[name] = kind
        self.unread.append(name)
        return name

    def assignable(self, wanted):
        """The variables that may be assigned here, and whose type satisfies ``wanted``."""
        return [n for n, kind in self.variables.items() if n not in self.fixed and wanted(kind)]

    def values(self, category):
        """The text and the type of each value of this class, the latest first."""
        return [
            (text, leaf)
            for name, kind in reversed(self.variables.items())
            for text, leaf in leaves(name, kind)
            if isinstance(leaf, category)
        ]
