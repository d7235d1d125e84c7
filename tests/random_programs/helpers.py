"""What is typical of undecorated helpers: methods, tests of types, `is None` and tables."""

from tests.random_programs.scopes import NUMPY, Maybe, Nest, Number, Tensor

_FORMS = (
    "def {name}({parameters}):",
    "def {name}({parameters}):",
    "def method(self, {parameters}):",
    "def __call__(self, {parameters}):",
    "@staticmethod\ndef method({parameters}):",
    "@classmethod\ndef method(cls, {parameters}):",
)


def definition(dice, name, parameters, body):
    """The lines that bind the name to an undecorated function, a method or a callable object."""
    header = dice.pick(_FORMS).format(name=name, parameters=", ".join(parameters))
    lines = [*header.split("\n"), *body]
    if header.startswith(f"def {name}"):
        return lines
    member = "" if "__call__" in header else ".method"
    owner = name.capitalize()
    return [f"class {owner}:", *(f"    {line}" for line in lines), f"{name} = {owner}(){member}"]


def type_test(writer):
    """A condition on the type of a variable."""
    dice, tests = writer.dice, []
    for name, kind in writer.scope.variables.items():
        if kind == Number():
            tests.append(f"isinstance({name}, {dice.pick(['int', 'float', '(int, float)'])})")
        elif isinstance(kind, Nest):
            tests.append(f"isinstance({name}, {dice.pick(['tuple', 'dict', 'np.ndarray'])})")
        elif isinstance(kind, Maybe):
            tests += [f"({name} is {dice.pick(['', 'not '])}None)"] * 3
        elif isinstance(kind, Tensor):
            options = [f"({name}.ndim == 1)", f"({name}.dtype == np.float32)", f"({name} is None)"]
            options += [f"isinstance({name}, np.ndarray)"] * 2 * bool(kind.shape)
            tests.append(dice.pick(options))
    return dice.pick(tests) if tests else None


def optional(writer, kind, depth):
    """A tensor that depends on a parameter, unless that is None."""
    known = writer.scope.values(Maybe)
    if not known:
        return None
    name, maybe = writer.recent(known)
    given = writer.converted(name, maybe.tensor, kind)
    return f"({writer.tensor(kind, depth - 1)} if {name} is None else {given})"


def looked_up(writer, kind, depth):
    """A tensor plus an entry of a table: an array by position, or a dict by dtype."""
    dice = writer.dice
    if kind.dtype == "BOOL":
        return None
    if dice.one_in(3):
        table = writer.module.fresh("BY_DTYPE")
        key = dice.pick(["np.dtype('{1}')", "{0}.dtype"])
        entries = (f"{key.format(*names)}: {k}" for k, names in enumerate(NUMPY.items(), 1))
        writer.module.lines.append(f"{table} = {{{', '.join(entries)}}}")
        lookup = dice.pick(["{}[{}.dtype]", "{}.get({}.dtype, 0)", "({1}.dtype in {0})"])
        entry = lookup.format(table, writer.tensor(Tensor(writer.any_dtype()), 0))
    else:
        row = tuple(size for size in kind.shape[-1:] if isinstance(size, int))
        index = writer.tensor(Tensor("INT64"), 0) if dice.one_in(2) else writer.integer(0)
        entry = f"{writer.weight(Tensor(kind.dtype, (3, *row)))}[{index} % 3]"
    return f"({writer.tensor(kind, depth - 1)} + {entry})"
