"""LSTM, GRU and Elman cells in many spellings, and cells that only look like them."""

from dataclasses import dataclass

from hypothesis import strategies as st

from tests.support.drafts import recurrence

INPUT, HIDDEN = 3, 4


@dataclass(frozen=True)
class Spelling:
    product: str = "matmul"
    layout: str = "separate"
    cut: str = "split"
    biases: int = 1
    swap: bool = False
    order: tuple[int, ...] = (0, 1, 2, 3)
    blend: int = 0
    batch: tuple = ("B",)
    form: str = "scan"
    flaw: str = ""


PRODUCTS = ("matmul", "transposed", "gemm", "gemm_transposed")
LAYOUTS = ("separate", "fused", "joined", "projected")
FORMS = (
    "scan",
    "reverse",
    "batch_first",
    "reverse_batch_first",
    "loop",
    "typed_reverse_loop",
    "typed_batch_first_loop",
)
FLAWS = {
    "lstm": ("peephole", "coupled", "old_c", "no_tanh", "sigmoid_g", "gate_reads_c", "c_leaks"),
    "gru": ("no_reset", "two_z", "plus", "reset_input", "two_minus", "relu_n", "bypass"),
    "gru_after": ("no_reset", "two_z", "plus", "reset_input", "two_minus", "relu_n", "bypass"),
    "elman": ("residual", "squared", "halved", "softsign"),
}
OPERATORS = {"lstm": "LSTM", "gru": "GRU", "gru_after": "GRU", "elman": "RNN"}


def spellings(flaws=("",)):
    return st.builds(
        Spelling,
        product=st.sampled_from(PRODUCTS),
        layout=st.sampled_from(LAYOUTS),
        cut=st.sampled_from(["split", "slice"]),
        biases=st.integers(0, 2),
        swap=st.booleans(),
        order=st.permutations(range(4)).map(tuple),
        blend=st.integers(0, 3),
        batch=st.sampled_from([("B",), ("B",), (2,), (), (1, "B"), ("B", 1)]),
        form=st.sampled_from(FORMS),
        flaw=st.sampled_from(flaws),
    )


class Writer:
    def __init__(self, draft, spelling):
        self.d, self.how = draft, spelling

    def add(self, a, b):
        return self.d.Add(b, a) if self.how.swap else self.d.Add(a, b)

    def mul(self, a, b):
        return self.d.Mul(b, a) if self.how.swap else self.d.Mul(a, b)

    def dense(self, x, inputs, outputs, bias):
        d, transposed = self.d, "transposed" in self.how.product
        weight = d.weight(outputs, inputs) if transposed else d.weight(inputs, outputs)
        bias = [d.weight(outputs)] if bias else []
        if "gemm" in self.how.product and len(self.how.batch) == 1:
            return d.Gemm(x, weight, *bias, transB=int(transposed))
        if transposed and not self.how.batch:
            y = d.MatMul(weight, x)
        else:
            y = d.MatMul(x, d.Transpose(weight) if transposed else weight)
        return self.add(y, *bias) if bias else y

    def cut(self, fused, count):
        if self.how.cut == "split" and count > 1:
            parts = self.d.Split(fused, axis=-1, num_outputs=count, outputs=count)
        else:
            bounds = [([(k - count) * HIDDEN], [(k + 1) * HIDDEN]) for k in range(count)]
            parts = [self.d.Slice(fused, *pair, [len(self.how.batch)]) for pair in bounds]
        return [parts[k] for k in self.how.order if k < count]

    def parts(self, value, width, count, bias):
        if self.how.layout == "separate":
            return [self.dense(value, width, HIDDEN, bias) for _ in range(count)]
        return self.cut(self.dense(value, width, count * HIDDEN, bias), count)

    def of_input(self, x, count):
        if self.how.layout == "projected":
            return self.cut(x, count)
        return self.parts(x, INPUT, count, self.how.biases > 0)

    def of_state(self, h, count):
        return self.parts(h, HIDDEN, count, self.how.biases > 1)

    def gates(self, x, h, count):
        if self.how.layout == "joined":
            return self.parts(self.d.Concat(x, h, axis=-1), INPUT + HIDDEN, count, self.how.biases)
        return list(map(self.add, self.of_input(x, count), self.of_state(h, count)))

    def elman(self, h, x):
        d, flaw = self.d, self.how.flaw
        (gate,) = self.gates(x, d.Mul(h, h) if flaw == "squared" else h, 1)
        new = (
            d.Softsign(gate)
            if flaw == "softsign"
            else (d.Tanh, d.Relu, d.Sigmoid)[self.how.blend % 3](gate)
        )
        new = d.Add(new, h) if flaw == "residual" else d.Mul(new, 0.5) if flaw == "halved" else new
        return new, new

    def lstm(self, h, c, x):
        d, flaw = self.d, self.how.flaw
        i, f, g, o = self.gates(x, c if flaw == "gate_reads_c" else h, 4)
        f = d.Add(f, d.Mul(c, d.weight(HIDDEN))) if flaw == "peephole" else f
        f = d.Sigmoid(d.Add(f, 1.0) if self.how.blend == 1 else f)
        i = d.Sub(1.0, f) if flaw == "coupled" else d.Sigmoid(i)
        g = d.Sigmoid(g) if flaw == "sigmoid_g" else d.Tanh(g)
        memory = self.add(self.mul(f, c), self.mul(i, g))
        read = c if flaw == "old_c" else memory
        new = self.mul(d.Sigmoid(o), read if flaw == "no_tanh" else d.Tanh(read))
        return new, memory, d.Add(new, memory) if flaw == "c_leaks" else new

    def gru(self, h, x, after=False):
        d, flaw = self.d, self.how.flaw
        xz, xr, xn = self.of_input(x, 3)
        hz, hr, *hn = self.of_state(h, 2 + after)
        z, r = d.Sigmoid(self.add(xz, hz)), d.Sigmoid(self.add(xr, hr))

        def reset(value):
            return value if flaw == "no_reset" else self.mul(r, value)

        recurrent = reset(*hn) if after else self.of_state(reset(h), 1)[0]
        n = self.add(reset(xn) if flaw == "reset_input" else xn, recurrent)
        n = d.Add(n, *self.of_state(h, 1)) if flaw == "bypass" else n
        n = d.Relu(n) if flaw == "relu_n" else d.Tanh(n)
        kept, other = (h, n) if self.how.blend % 2 else (n, h)
        if flaw in ("two_z", "plus", "two_minus") or self.how.blend < 2:
            rest = d.Add(1.0, z) if flaw == "plus" else d.Sub(1.0 + (flaw == "two_minus"), z)
            new = self.add(self.mul(rest, other), self.mul(r if flaw == "two_z" else z, kept))
        else:
            new = self.add(other, self.mul(z, d.Sub(kept, other)))
        return new, new

    def gru_after(self, h, x):
        return self.gru(h, x, after=True)


def cell_model(kind, how=Spelling(), **options):
    gates = {"lstm": 4, "elman": 1}.get(kind, 3)
    width = gates * HIDDEN if how.layout == "projected" else INPUT
    states = [(*how.batch, HIDDEN)] * (2 if kind == "lstm" else 1)

    def step(draft, *values):
        return getattr(Writer(draft, how), kind)(*values)

    return recurrence(step, states, [(*how.batch, width)], how.form, **options)
