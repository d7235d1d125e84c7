"""Statements that make NumPy arrays and change them between their uses."""

import math

from tests.random_programs.scopes import FLOATS, NUMERIC, NUMPY, Array, Tensor
from tests.random_programs.statements import indented

_CHANGES = (
    "{A}[0] = {n}",
    "{A}[-1] += {n}",
    "{A}[...] = {A}[::-1].copy()",
    "{A}.fill({n})",
    "{A}.T[0] -= 1",
    "{A}.flat[0] = {A}.flat[-1] + 1",
    "np.negative({A}, out={A})",
    "np.copyto({A}, 1 - {A})",
)
_CHANGES_IN_HELPERS = ("{A} += {n}", "{A} *= -1", "for row in {A}[None]: row -= 1")
"""In a script, these would rebind the name."""
_LARGE = 70


def changing_array(writer):
    """A use of an array, a change to it and another use, perhaps in a loop over a Python range.

    Such a change is refused under a branch or loop on a tensor, so this is for `main` itself.
    """
    dice, scope = writer.dice, writer.scope
    known = [name for name, kind in scope.variables.items() if isinstance(kind, Array)]
    name, lines = (dice.pick(known), []) if known and dice.one_in(2) else _declared(writer)
    steps = [_use(writer, name), _change(writer, name)][:: dice.pick([1, -1])]
    steps = [line for step in steps for line in step]
    if dice.one_in(2):
        counts = dice.pick(["range(2)", "range(3)", "unroll(range(2))"])
        steps = [f"for _ in {counts}:", *indented(steps)]
    return [*lines, *steps, *_use(writer, name)]


def _declared(writer):
    """A change to an array that the model holds may be refused, so most uses are of copies."""
    dice = writer.dice
    is_held = dice.one_in(5)
    name = writer.module.fresh("held" if is_held else "A")
    dtype = writer.any_dtype(NUMERIC)
    shape = dice.pick([(3,), (2,), (3, 3), (2, 3)])
    stored = "float64" if dtype in FLOATS and dice.one_in(3) else NUMPY[dtype]
    view, whole = "", shape
    if dice.one_in(4):  # A check for changes may be tempted to skip a large array.
        view, whole = f"[{', '.join(f'-{size}:' for size in shape)}]", (_LARGE ** (3 - len(shape)),)
        whole *= len(shape)
    writer.scope.variables[name] = Array(Tensor(dtype, shape), view + ".copy()" * (not is_held))
    writer.scope.fixed.add(name)
    values = [dice.between(-2, 2) for _ in range(min(math.prod(shape), 4))]
    return name, [f"{name} = np.resize(np.array({values}, np.{stored}), {whole})"]


def _use(writer, name):
    dice, array = writer.dice, writer.scope.variables[name]
    kind, text = array.tensor, name + array.suffix
    if len(kind.shape) == 2 and dice.one_in(2):
        vector = writer.tensor(kind.row, 0)
        kind = Tensor(kind.dtype, kind.shape[:1])
        term = dice.pick([f"({text} @ {vector})", f"({vector} @ {text}.T)"])
    else:
        term = f"({writer.tensor(kind, 0)} {dice.pick('+*')} {text})"
    sink = writer.scope.variables["h"]
    return [f"h = h + {writer.converted(term, kind, sink)}"]


def _change(writer, name):
    dice = writer.dice
    number = dice.between(1, 3)
    if not dice.one_in(2):
        return [dice.pick(_CHANGES).format(A=name, n=number)]
    helper = writer.module.fresh("change")
    change = dice.pick(_CHANGES + _CHANGES_IN_HELPERS * 2).format(A="A", n=number)
    writer.module.lines += [f"def {helper}(A):", *indented([change])]
    return [f"{helper}({name})"]
