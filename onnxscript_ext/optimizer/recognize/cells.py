"""Recognising LSTM, GRU and Elman cells in the polynomials of a body."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.optimizer.recognize.masks import Mask, choices
from onnxscript_ext.optimizer.recognize.polynomials import (
    Activation,
    Columns,
    Factor,
    Monomial,
    Polynomial,
    Product,
    WeightBlock,
)
from onnxscript_ext.optimizer.recognize.reader import Reader
from onnxscript_ext.optimizer.schedule.steps import Steps


@dataclass
class Gate:
    """The terms of ``x @ W + h @ R + b``, each with its coefficient."""

    inputs: list[tuple[float, Columns, WeightBlock | None]] = field(default_factory=list)
    """An input without a block is added as it is."""
    recurrent: list[tuple[float, WeightBlock]] = field(default_factory=list)
    biases: list[tuple[float, Columns | None]] = field(default_factory=list)
    """A bias without columns is just its coefficient."""
    reset_biases: list[tuple[float, Columns | None]] = field(default_factory=list)
    """Those that a GRU's reset gate multiplies."""


@dataclass
class RecognizedCell:
    """A recurrence that one of ONNX's recurrent operators computes."""

    op_type: str
    states: list[StateValue]
    gates: list[Gate]
    """In ONNX's order."""
    attributes: dict[str, int | str | list[str]]
    hidden: Polynomial
    """The new value of the first state, before any mask."""
    mask: Mask | None


class Recognizer:
    """Finds the cell that updates a state from the ``given`` values."""

    def __init__(self, steps: Steps, given: set[ir.Value]) -> None:
        self.reader = Reader(steps, given)
        self._steps, self._given = steps, given

    def cell(self, state: StateValue) -> RecognizedCell:
        """Recognise the cell whose hidden state this is, or raise ``Declined``."""
        mask, new = self._update(state)
        (monomial, coefficient), *others = new if new.terms else [(frozenset[Factor](), 0.0)]
        if others:
            return self._gru(state, new, mask)
        atoms = [atom for atom in monomial if isinstance(atom, Activation)]
        require(coefficient == 1 and len(atoms) == len(monomial), "it is not a known update")
        if len(atoms) == 1:
            gate = self._gate(atoms[0].argument, state)
            return RecognizedCell(
                "RNN", [state], [gate], {"activations": [atoms[0].op_type]}, new, mask
            )
        return self._lstm(state, new, mask)

    def _update(self, state: StateValue) -> tuple[Mask | None, Polynomial]:
        for mask, stepped, skipped in choices(self._steps.context, state.updated):
            if skipped is state.inner:
                self.reader.rows(original(state.updated))
                same = self.reader.width(stepped) == self.reader.width(state.inner)
                require(same, "its update is broadcast along the columns")
                return mask, self.reader.whole(stepped)
        return None, self.reader.whole(state.updated)

    def _atom(self, state: StateValue) -> Columns:
        return Columns(state.inner, 0, self.reader.width(state.inner))

    def _lstm(self, state: StateValue, new: Polynomial, mask: Mask | None) -> RecognizedCell:
        outputs, squashed = new.activations("Sigmoid"), new.activations("Tanh")
        reason = "its output is not sigmoid(o) * tanh(c)"
        require(len(outputs) == len(squashed) == 1, reason)
        require(new == Polynomial.of(*outputs, *squashed), reason)
        memory = squashed[0].argument
        for other in self._steps.view.states:
            kept = [monomial for monomial, _ in memory if _reads(monomial, other)]
            if other is not state and len(kept) == 1:
                break
        else:
            raise Declined(reason)
        require(
            self._update(other) == (mask, memory), "the c that it carries is not the c it reads"
        )
        forget = Polynomial([(kept[0], 1.0)]).activations("Sigmoid")
        written = memory - Polynomial.of(*forget, self._atom(other))
        admit, candidate = written.activations("Sigmoid"), written.activations("Tanh")
        reason = "its memory is not sigmoid(f) * c + sigmoid(i) * tanh(g)"
        require(len(forget) == len(admit) == len(candidate) == 1, reason)
        require(written == Polynomial.of(*admit, *candidate), reason)
        gates = [self._gate(a.argument, state) for a in (*admit, *outputs, *forget, *candidate)]
        return RecognizedCell("LSTM", [state, other], gates, {}, new, mask)

    def _gru(self, state: StateValue, new: Polynomial, mask: Mask | None) -> RecognizedCell:
        updates, candidates = new.activations("Sigmoid"), new.activations("Tanh")
        reason = "its update is neither a running sum nor a GRU's (1 - z) * n + z * h"
        require(len(updates) == len(candidates) == 1, reason)
        z, n = Polynomial.of(*updates), Polynomial.of(*candidates)
        h = Polynomial.of(self._atom(state))
        # 1 - sigmoid(a) is sigmoid(-a), which serves those who swap the roles of z and 1 - z.
        signs = {n + z * (h - n): 1, h + z * (n - h): -1}
        update = self._gate(updates[0].argument.scaled(require(signs.get(new), reason)), state)

        argument = candidates[0].argument
        inside = [a.source for m, _ in argument for a in m if isinstance(a, Product)]
        before = Polynomial((source, 1.0) for source in inside).activations("Sigmoid")
        after = argument.activations("Sigmoid")
        require(len(before + after) == 1, "its candidate does not have one reset gate")
        (reset,) = before + after
        gates = [update, self._gate(reset.argument, state), Gate()]
        for monomial, coefficient in argument:
            self._add_to_candidate(gates[2], monomial, coefficient, state, reset)
        return RecognizedCell("GRU", [state], gates, {"linear_before_reset": len(after)}, new, mask)

    def _add_to_candidate(
        self,
        gate: Gate,
        monomial: Monomial,
        coefficient: float,
        state: StateValue,
        reset: Activation,
    ) -> None:
        atom, part = _only(monomial), Gate()
        if isinstance(atom, Product) and atom.source == {reset, self._atom(state)}:
            gate.recurrent.append((coefficient, atom.block))
        elif reset in monomial:
            self._add(part, monomial - {reset}, coefficient, state)
            require(not part.inputs, "its reset gate multiplies the input")
            gate.recurrent += part.recurrent
            gate.reset_biases += part.biases
        else:
            self._add(part, monomial, coefficient, state)
            require(not part.recurrent, "the state bypasses its reset gate")
            gate.inputs += part.inputs
            gate.biases += part.biases

    def _gate(self, argument: Polynomial, state: StateValue) -> Gate:
        gate = Gate()
        for monomial, coefficient in argument:
            self._add(gate, monomial, coefficient, state)
        return gate

    def _add(self, gate: Gate, monomial: Monomial, coefficient: float, state: StateValue) -> None:
        atom, block = _only(monomial), None
        if isinstance(atom, Product):
            block = atom.block
            atom = _only(atom.source)
        if not monomial:
            gate.biases.append((coefficient, None))
        elif not isinstance(atom, Columns):
            raise Declined("a gate is not of the form x @ W + h @ R + b")
        elif atom.value in self._given:
            gate.inputs.append((coefficient, atom, block))
        elif block is not None and atom == self._atom(state):
            gate.recurrent.append((coefficient, block))
        elif block is None and atom.value not in self._steps.varying:
            require(self.reader.rows(atom.value) == 1, "a bias differs from row to row")
            gate.biases.append((coefficient, atom))
        else:
            raise Declined(f"a gate reads `{atom.value.name}` in a way that the operators cannot")


def _only(monomial: Monomial) -> Factor | None:
    return next(iter(monomial)) if len(monomial) == 1 else None


def _reads(monomial: Monomial, state: StateValue) -> bool:
    return any(isinstance(atom, Columns) and atom.value is state.inner for atom in monomial)
