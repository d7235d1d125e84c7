"""Random assignments, branches and loops, as lines of text."""

import contextlib
import functools

from tests.random_programs.assignments import assigning
from tests.random_programs.expressions import INT, Expressions
from tests.random_programs.scopes import (
    ANY,
    FLOATS,
    NUMERIC,
    Accumulator,
    Nest,
    Number,
    Rows,
    Tensor,
    is_symbol,
    leaves,
)

MAX_DEPTH = 4


def indented(lines):
    return [f"    {line}" for line in lines or ["pass"]]


def rows_note(*kinds):
    """Tells the oracle the type of an empty stack, which NumPy cannot know."""
    rows = "; ".join(str(leaf) for kind in kinds for _, leaf in leaves("", kind))
    return "  # rows: " + rows.replace("'", "")


def _is_data(kind):
    return isinstance(kind, Tensor | Nest | Number)


class Statements(Expressions):
    result = None
    """The type that the function returns, if it may do so early."""

    def statements(self, count):
        lines = []
        for _ in range(count):
            self.module.fuel -= 1
            makers = {self._assign: 5, self.declaration: 2, self._update: 4, self._swap: 1}
            makers[self._append] = 5
            if self.module.fuel > 0 and self.scope.depth < MAX_DEPTH:
                makers |= self.compound()
            lines += self.dice.first_of(makers)
        return lines

    def compound(self):
        """The makers of statements that hold others, with their weights."""
        jumps = self.scope.in_loop or self.result is not None
        makers = {self._if: 6, self._loop: 8, self._stacked: 6, self._jump: 7 * jumps}
        return makers | {functools.partial(assigning, self): 6}

    @contextlib.contextmanager
    def block(self, *, is_loop=False):
        outer, self.scope = self.scope, self.scope.block(is_loop=is_loop)
        yield
        self.scope = outer

    def absorbed(self):
        """Add what nobody has read to another variable, so that it shows in the results."""
        unread, lines = list(self.scope.unread), []
        sinks = self.scope.assignable(lambda k: isinstance(k, Tensor) and k.dtype != "BOOL")
        sinks = [name for name in sinks if name not in unread]
        values = [leaf for name in unread for leaf in leaves(name, self.scope.variables[name])]
        for text, kind in values[-2:] if sinks else ():
            sink = self.dice.pick(sinks[:3])
            wanted = self.scope.variables[sink]
            if isinstance(kind, Tensor):
                term = self.converted(text, kind, wanted.row if wanted.is_ragged else wanted)
                lines.append(f"{sink} = {sink} + {term}")
            elif kind == INT:
                lines.append(f"{sink} = {sink} + {text}")
        return lines

    def target(self, kind, taken=()):
        """A variable for a value of this type: one that has it already, or a new one."""
        same = [n for n in self.scope.assignable(lambda other: other == kind) if n not in taken]
        if same and not self.dice.one_in(3):
            return self.dice.pick(same)
        return self.scope.declare(self.dice, kind)

    def sequence(self, length=None):
        """The text and type of a tensor that has a first axis, of this length if one is given."""
        known = [
            (text, kind)
            for text, kind in self.scope.values(Tensor)
            if kind.shape and length in (None, kind.shape[0])
        ]
        if known and not self.dice.one_in(5):
            text, kind = self.dice.pick(known)
            return self.read(text), kind
        row = self.any_tensor()
        kind = Tensor(row.dtype, (length or self.any_size(), *row.shape))
        return self.tensor(kind), kind

    # Simple statements

    def declaration(self):
        kind = self.any_tensors(ragged=True)
        if self.dice.one_in(3):
            kind = Number(self.dice.one_in(3))
        text = self.value(kind)
        return [f"{self.scope.declare(self.dice, kind)} = {text}"]

    def _assign(self):
        names = self.scope.assignable(_is_data)
        if not names:
            return None
        name = self.dice.pick(names)
        return [f"{name} = {self.value(self.scope.variables[name], self.dice.between(1, 2))}"]

    def _update(self):
        names = self.scope.assignable(lambda kind: isinstance(kind, Tensor | Number | Accumulator))
        if not names:
            return None
        name = self.dice.pick(names)
        kind = self.scope.variables[name]
        if isinstance(kind, Number):
            return [f"{name} += {self.value(kind)}"]
        if isinstance(kind, Accumulator):
            return [f"{name} += {self.tensor(kind.tensor)}"]
        if kind.is_ragged:
            return [f"{name} = op.Concat({name}, {self.tensor(kind.row)}[None], axis=0)"]
        symbol = self.dice.pick("&|^" if kind.dtype == "BOOL" else "++-*")
        return [f"{name} {symbol}= {self.operand(kind, 1)}"]

    def _swap(self):
        names = self.scope.assignable(_is_data)
        kinds = self.scope.variables
        pairs = [(a, b) for a in names for b in names if a != b and kinds[a] == kinds[b]]
        if not pairs:
            return None
        a, b = self.dice.pick(pairs)
        return [f"{a}, {b} = {b}, {a if self.dice.one_in(2) else self.value(kinds[a])}"]

    def _append(self):
        names = self.scope.assignable(lambda kind: isinstance(kind, Rows))
        if not names:
            return None
        name = self.dice.pick(names)
        return [f"{name}.append({self.tensor(self.scope.variables[name].row)})"]

    # Branches

    def _arm(self, count, last=list):
        with self.block():
            return indented(self.statements(count) + self.absorbed() + last())

    def _if(self):
        lines = [f"if {self.condition()}:"]
        if self.dice.one_in(4):
            return lines + self._defined_in_both()
        lines += self._arm(self.dice.between(1, 2))
        if self.dice.one_in(6):
            lines += [f"elif {self.condition()}:", *self._arm(1)]
        if self.dice.one_in(2):
            lines += ["else:", *self._arm(1)]
        return lines

    def _defined_in_both(self):
        kind = self.any_tensors(ragged=True)
        name = self.scope.declare(self.dice, None)  # Taken, but not yet to be read.
        then, otherwise = (
            self._arm(self.dice.below(2), lambda: [f"{name} = {self.value(kind)}"])
            for _ in range(2)
        )
        self.scope.variables[name] = kind
        return [*then, "else:", *otherwise]

    def _jump(self):
        def jump():
            words = ["break", "continue"] * self.scope.in_loop + ["return"] * bool(self.result)
            word = self.dice.pick(words)
            return [f"return {self.value(self.result)}" if word == "return" else word]

        lines = [f"if {self.condition()}:", *self._arm(self.dice.below(2), jump)]
        if self.dice.one_in(5):
            lines += ["else:", *self._arm(1)]
        return lines

    # Loops

    def _stacked(self):
        row = self.any_tensor()
        if self.dice.one_in(6):
            return self._comprehension(row)
        first = self.tensor(row) if self.dice.one_in(6) else ""
        name = self.scope.declare(self.dice, Rows(row))
        lines = [f"{name} = [{first}]", *self._loop(appends=name)]
        if self.dice.one_in(8):
            lines.append(f"{name}.append({self.tensor(row)})")
        self.scope.variables[name] = None  # The list stays as it is from here on.
        target = self.target(Tensor(row.dtype, (ANY, *row.shape)))
        turned = len(row.shape) == 1 and self.dice.one_in(4)
        call = f"stack({name}, axis={self.dice.pick([1, -1])}).T" if turned else f"stack({name})"
        return [*lines, f"{target} = {call}{rows_note(row)}"]

    def _comprehension(self, row):
        rows, kind = self.sequence()
        with self.block():
            item = self.scope.declare(self.dice, kind.row)
            text = f"stack([{self.tensor(row)} for {item} in {rows}]){rows_note(row)}"
        return [f"{self.target(Tensor(row.dtype, (ANY, *row.shape)))} = {text}"]

    def _loop(self, appends=None):
        lines, accumulator = self._accumulator() if self.dice.one_in(4) else ([], None)
        before, head = self._while() if self.dice.one_in(4) else ([], self._for())
        with self.block(is_loop=True):
            header, *body = head()
            body += self.statements(self.dice.between(0 if appends else 1, 2))
            if self.dice.one_in(5):  # Else few jumps have work before them that they cut short.
                body += self._jump()
            if accumulator:
                term = self.tensor(self.scope.variables[accumulator].tensor)
                body.append(f"{accumulator} = {accumulator} + {term}")
            if appends:
                append = [f"{appends}.append({self.tensor(self.scope.variables[appends].row)})"]
                guarded = self.dice.one_in(4)
                body += [f"if {self.condition()}:", *indented(append)] if guarded else append
                body += self.statements(self.dice.below(2))
            lines += [*before, header, *indented(body + self.absorbed())]
        if self.dice.one_in(5):
            lines += ["else:", *self._arm(1)]
        return lines

    def _accumulator(self):
        kind = Tensor(self.any_dtype(NUMERIC), self.dice.pick([(), (), (3,)]))
        zero = self.dice.pick(["0", "1", "0.0", "0.5"] if kind.dtype in FLOATS else ["0", "1"])
        name = self.scope.declare(self.dice, Accumulator(kind))
        array = None if self.scope.in_helper else self.weight(kind)
        return [f"{name} = {array or zero}"], name

    def _while(self):
        """The lines before the loop, and a maker of its header and of the start of its body."""
        kind = self.dice.pick([INT, Tensor("INT64")])
        limit = self.dice.pick([self.size(self.any_size()), f"{self.integer()} % 4"])
        counter, bound = self.scope.declare(self.dice, None), self.scope.declare(self.dice, None)
        before = [f"{bound} = {limit}"]
        before.append(f"{counter} = {0 if kind == INT else 'op.Constant(value_int=0)'}")
        self.scope.variables[counter] = kind
        self.scope.fixed.add(counter)
        test = f"{counter} < {bound}"
        if self.dice.one_in(2):
            test += f" and {self.condition()}"
        head = [f"while {test}:", f"{counter} += 1"]
        if self.dice.one_in(4):
            head = ["while True:", f"if not ({test}):", "    break", head[1]]
        return before, lambda: head

    def _for(self):
        if self.dice.one_in(8):
            return self._by_index
        lengths = []
        iterable, item = self._iterable(2, lengths)

        def head():
            self.scope.positive |= set(filter(is_symbol, lengths))
            return [f"for {self._pattern(item, [])} in {iterable}:"]

        return head

    def _by_index(self):
        text, kind = self.sequence()
        index = self.scope.declare(self.dice, INT)
        row = self.scope.declare(self.dice, kind.row)
        self.scope.fixed.update(n for n in self.scope.variables if n in text and n != row)
        return [f"for {index} in range(len({text})):", f"{row} = {text}[{index}]"]

    def _pattern(self, item, taken):
        if isinstance(item, tuple):
            return "(" + ", ".join(self._pattern(part, taken) for part in item) + ")"
        is_new = not self.dice.one_in(6)
        taken.append(self.scope.declare(self.dice, item) if is_new else self.target(item, taken))
        return taken[-1]

    def _iterable(self, depth, lengths):
        """Its text, and the type of an item or a tuple of them. Adds to ``lengths``."""

        def rows():
            text, kind = self.sequence()
            lengths.append(kind.shape[0])
            return text, kind.row

        def backwards():
            text, item = self.dice.pick([rows, self._range])()
            return f"reversed({text})", item

        def numbered():
            text, item = self._iterable(depth - 1, lengths)
            return f"enumerate({text}{self.dice.pick(['', '', ', 1'])})", (INT, item)

        def zipped():
            (a, first), (b, second) = (self._iterable(k, lengths) for k in (depth - 1, 0))
            return f"zip({a}, {b})", (first, second)

        def copies():
            kind = self.any_tensor()
            listed = f"[{self.tensor(kind, 0)}, {self.tensor(kind, 0)}]"
            return self.dice.pick([(listed, kind), ("unroll(range(2))", INT)])

        makers = {rows: 8, self._range: 4, backwards: 2, numbered: depth, zipped: depth}
        return self.dice.first_of(makers | {copies: depth == 2})

    def _range(self):
        if not self.dice.one_in(3):
            return f"range({self.size(self.any_size())})", INT
        start, stop = (f"{self.integer()} % 4" for _ in range(2))
        return f"range({start}, {stop}, {self.dice.pick([1, -1, 2, -2])})", INT
