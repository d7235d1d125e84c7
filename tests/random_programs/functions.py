"""Random functions, and the statements that call them or take them as bodies."""

from tests.random_programs import helpers
from tests.random_programs.expressions import INT
from tests.random_programs.scopes import ANY, Closure, Maybe, Nest, Scope, Tensor, symbols
from tests.random_programs.statements import Statements, indented, rows_note

_BOOL, _INT64 = Tensor("BOOL"), Tensor("INT64")


def _tuple(*parts):
    return Nest("tuple", parts)


def _stack_of(kind, length, axis=0):
    if isinstance(kind, Nest):
        return Nest(kind.form, tuple(_stack_of(part, length, axis) for part in kind.parts))
    return Tensor(kind.dtype, (*kind.shape[:axis], length, *kind.shape[axis:]))


class Function(Statements):
    """Writes the body of one function."""

    def __init__(self, module, scope, passed=None):
        super().__init__(module, scope)
        self.passed = {} if passed is None else passed
        """The functions that the enclosing module-level function takes, by parameter."""

    def compound(self):
        calls = {
            self._call: 5 + 8 * self.has("helpers"),
            self._scan: 4,
            self._while_loop: 2,
            self._cond: 2,
        }
        return super().compound() | calls | {self._op_scan: 2, self._op_loop: 2, self._closure: 3}

    def parameter(self, kind):
        name = self.scope.declare(self.dice, kind)
        if symbols(kind):
            self.scope.pinned.add(name)
        return name

    def body(self, result):
        self.result = result if self.dice.one_in(3) else None
        self.scope.unread.clear()
        lines = self.statements(self.dice.between(self.scope.in_helper, 2))
        return indented([*lines, *self.absorbed(), f"return {self.value(result)}"])

    # Functions as values

    def function(self, lines, parameters, result):
        """The text of a function of this type. A nested definition is added to ``lines``."""
        if set(symbols(result)) <= set(symbols(*parameters)) and self.dice.one_in(2):
            return self._passed_in(self._module_function(parameters, result))
        inner = Function(self.module, self.scope.closure(self.dice), self.passed)
        names = ", ".join(inner.parameter(kind) for kind in parameters)
        if self.dice.one_in(3):
            return f"(lambda {names}: {inner.value(result)})"
        name = self.module.fresh("nested")
        lines += self.dice.pick([[], ["@graph()"], ["@inline"]])
        lines += [f"def {name}({names}):", *inner.body(result)]
        return name

    def _passed_in(self, function):
        """The function itself, or a new parameter that it will be bound to."""
        if self.dice.one_in(2):
            return function
        name = self.module.fresh("given")
        self.passed[name] = function
        return name

    def _module_function(self, parameters, result):
        known = self.module.functions.setdefault((tuple(parameters), result), [])
        if not known or self.dice.one_in(2):
            known.append(self._define(parameters, result))
        name, passed = self.dice.pick(known)
        bound = "".join(f", {key}={value}" for key, value in passed.items())
        return f"partial({name}{bound})" if bound else name

    def _define(self, parameters, result):
        """A module-level function's name, and the functions that a call must pass to it."""
        is_helper = self.has("helpers") and not self.dice.one_in(3)
        inner = Function(self.module, Scope(in_helper=is_helper, depth=self.scope.depth + 1))
        names = [inner.parameter(kind) for kind in parameters]
        body = inner.body(result)
        decorators = ["@inline", "@graph()", *["@script(default_opset=op)"] * 2]
        decorator = "" if is_helper else self.dice.pick(decorators)
        if "script" in decorator:  # Without the annotation, a number would be a tensor.
            names = [name + ": int" * (inner.scope.variables[name] == INT) for name in names]
        passed, name = inner.passed, self.module.fresh("function")
        if self.dice.one_in(3):
            names, passed = [*names, *(f"{key}={value}" for key, value in passed.items())], {}
        names += passed
        if is_helper:
            self.module.lines += helpers.definition(self.dice, name, names, body)
        else:
            self.module.lines += [decorator, f"def {name}({', '.join(names)}):", *body]
        return name, passed

    # Statements

    def _state(self, *, ragged, nesting=2):
        """The text and type of a loop's first state."""
        kind = self.any_tensors(ragged=ragged, nesting=nesting)
        return self.value(kind, self.dice.below(2)), kind

    def _targets(self, kinds):
        taken = []
        for kind in kinds:
            taken.append(self.target(kind, taken))
        return ", ".join(taken)

    def _call(self):
        available = set(symbols(*self.scope.variables.values()))
        again = [
            (parameters, result)
            for (parameters, result), known in self.module.functions.items()
            if known and set(symbols(*parameters)) <= available
        ]
        if again and self.dice.one_in(2):
            parameters, result = self.dice.pick(again)
        else:
            result = self.any_tensors(ragged=True)
            parameters = [result, self.dice.pick([self.any_tensor(ragged=True), INT])]
            if self.has("helpers") and self.dice.one_in(2):
                parameters.append(Maybe(Tensor(self.any_dtype(), self.dice.pick([(), (3,)]))))
        if self.dice.one_in(4):
            function = self.function(lines := [], parameters, result)
        else:
            lines, function = [], self._passed_in(self._module_function(parameters, result))
        arguments = ", ".join(self.value(kind, 0) for kind in parameters)
        return [*lines, f"{self.target(result)} = {function}({arguments})"]

    def _closure(self):
        """A definition, and then a statement that may change what it reads before it is called."""
        kind = Closure(self.any_tensor(), self.any_tensor())
        inner = Function(self.module, self.scope.closure(self.dice), self.passed)
        parameter, name = inner.parameter(kind.parameter), self.module.fresh("closure")
        if self.dice.one_in(2):
            lines = [f"{name} = lambda {parameter}: {inner.value(kind.result)}"]
        else:
            lines = [f"def {name}({parameter}):", *inner.body(kind.result)]
        self.scope.variables[name] = kind
        return lines + self.dice.first_of(Statements.compound(self))

    def _scan(self):
        init, state = self._state(ragged=False)
        xs, kind = self.sequence()
        length, item, output = kind.shape[0], kind.row, self.any_tensors(nesting=1)
        axis, options = 0, self.dice.pick(["", "", ", reverse=True"])
        if length != ANY and self.dice.one_in(4):
            other, second = self.sequence(length)
            item = Nest(self.dice.pick(["tuple", "dict"]), (item, second.row))
            xs = item.build([xs, other])
        elif length != ANY and item.shape and self.dice.one_in(3):
            axis, length = 1, kind.shape[1]
            item = output = Tensor(kind.dtype, (kind.shape[0], *kind.shape[2:]))
            options += ", axis=1"
        elif item.shape and self.dice.one_in(3):
            state = output = Tensor(self.any_dtype(), item.shape)
            init, lengths = self.tensor(state, 0), self.tensor(Tensor("INT64", item.shape[:1]), 0)
            options += f", lengths={lengths} % (len({xs}) + 1)"
        if length in (ANY, 0) or not self.dice.one_in(3):
            options += ", allow_empty=True"
        step = self.function(lines := [], [state, item], _tuple(state, output))
        targets = self._targets([state, _stack_of(output, length, axis)])
        return [*lines, f"{targets} = scan({step}, {init}, {xs}{options}){rows_note(output)}"]

    def _while_loop(self):
        init, state = self._state(ragged=True)
        test = self.function(lines := [], [state], _BOOL)
        step = self.function(lines, [state], state)
        call = f"while_loop({test}, {step}, {init}, max_steps={self.size(self.any_size())})"
        return [*lines, f"{self.target(state)} = {call}"]

    def _cond(self):
        operand, kind = self._state(ragged=True)
        lines = []
        if self.dice.one_in(4):
            kind = self.any_tensor(ragged=True)
            then, otherwise = (self.function(lines, [], kind) for _ in range(2))
            call = f"op.If({self.tensor(_BOOL)}, then_branch={then}, else_branch={otherwise})"
        else:
            then, otherwise = (self.function(lines, [kind], kind) for _ in range(2))
            call = f"cond({self.condition()}, {then}, {otherwise}, {operand})"
        return [*lines, f"{self.target(kind)} = {call}"]

    def _op_scan(self):
        states = [self._state(ragged=False, nesting=0) for _ in range(self.dice.between(1, 2))]
        length = self.any_size()
        inputs = [self.sequence(length) for _ in range(self.dice.between(1, 2))]
        carried = [kind for _, kind in states]
        outputs = [self.dice.pick([*carried, self.any_tensor()]) for _ in range(self.dice.below(3))]
        result = _tuple(*carried, *outputs)
        body = self.function(lines := [], [*carried, *(kind.row for _, kind in inputs)], result)
        options = f"body={body}, num_scan_inputs={len(inputs)}"
        for side, count in (("input", len(inputs)), ("output", len(outputs))):
            if count and self.dice.one_in(3):
                options += f", scan_{side}_directions={[self.dice.below(2) for _ in range(count)]}"
        arguments = ", ".join(text for text, _ in (*states, *inputs))
        targets = self._targets([*carried, *(_stack_of(kind, length) for kind in outputs)])
        return [*lines, f"{targets} = op.Scan({arguments}, {options})"]

    def _op_loop(self):
        states = [self._state(ragged=True, nesting=0) for _ in range(self.dice.between(1, 2))]
        carried = [kind for _, kind in states]
        outputs = [self.any_tensor() for _ in range(self.dice.below(2))]
        result = _tuple(_BOOL, *carried, *outputs)
        body = self.function(lines := [], [_INT64, _BOOL, *carried], result)
        going = self.tensor(_BOOL) if self.dice.one_in(3) else "True"
        arguments = ", ".join([self.size(self.any_size()), going, *(text for text, _ in states)])
        targets = self._targets([*carried, *(_stack_of(kind, ANY) for kind in outputs)])
        note = rows_note(*outputs) if outputs else ""
        return [*lines, f"{targets} = op.Loop({arguments}, body={body}){note}"]
