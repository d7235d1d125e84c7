"""Lists, dicts, dataclasses, None and generators under tensor control flow, against Python."""

import dataclasses

import numpy as np
import pytest
from onnxscript import FLOAT, INT64

from onnxscript_ext import Error, scan, script, stack, while_loop
from tests.support.arrays import f32, i64
from tests.support.scripts import check, check_as_python, refused

VECTORS = [(f32([0.5, -1, 2, 3, -4, 1]),), (f32([2]),), (f32([-1, -2]),), (f32([]),)]
TABLE = np.array([2, 0, 3, 1])
SHARED = {"total": 0.0}


@dataclasses.dataclass
class Moments:
    total: object
    count: object = 0

    def add(self, x):
        self.total = self.total + x
        self.count += 1


def layers(X: FLOAT["N"]):
    states = [np.float32(0)] * 2
    for x in X:
        for layer in range(2):
            states[layer] = x = states[layer] * 0.5 + x
    return states


def nested_items(X: FLOAT["N"]):
    state = {"name": "sums", "parts": [np.float32(0), np.float32(1)], "count": 0}
    parts = state["parts"]
    for x in X:
        if x > 0:
            state["parts"][0] += x
            state["count"] += 1
        else:
            parts[1] = parts[1] * state["parts"][0]
    return parts[0], state["parts"][1], state["count"]


def attributes(X: FLOAT["N"]):
    moments = Moments(np.float32(0))
    for x in X:
        if x > 0:
            moments.add(x)
    return moments.total, moments.count


def key_of_both_arms(X: FLOAT["N"]):
    found = {}
    if len(X) > 1:
        found["y"] = X[0]
    else:
        found["y"] = sum(X, np.float32(0))
    return found["y"]


def read_while_growing(X: FLOAT["N"]):
    tokens = [0]
    for x in X:
        if x > 0 and len(tokens) < 4:
            tokens.append(TABLE[tokens[-1]])
    return stack(tokens), 3 in tokens


def monotonic_stack(X: FLOAT["N"]):
    waiting, distance = [], 0
    for i, x in enumerate(X):
        while waiting and waiting[-1][1] < x:
            j, _ = waiting.pop()
            distance += i - j
        waiting.append((i, x))
    return distance, len(waiting), not waiting


def backward_pass(X: FLOAT["N"]):
    ys = [np.float32(1)]
    for x in X:
        ys.append(x * 2)
    for t in range(len(ys) - 2, -1, -1):
        ys[t] = ys[t] + ys[t + 1]
    path = []
    for k, (y, z) in enumerate(zip(reversed(ys), ys)):
        path.append(y - z * k)
    ys.reverse()
    ys.insert(1, max(ys))
    ys.pop(len(X) - 1)
    return stack(path[::-1]), stack(ys[:3] + list(reversed(ys)))


def counted_by_index(X: FLOAT["N"]):
    counts = [0] * 3
    for x in X:
        counts[int(abs(x)) % 3] += 1
    return stack(counts)


def none_at_first(X: FLOAT["N"]):
    previous, length = None, np.float32(0)
    for x in X:
        if previous is not None:
            length = length + abs(x - previous)
        previous = x
    return length, previous is None


def none_by_turns(X: FLOAT["N"]):
    state, total, changes = {"held": None}, np.float32(0), 0
    for x in X:
        if x != state["held"]:
            changes += 1
        if state["held"]:
            total, state["held"] = total + state["held"] * x, None
        elif x > 0:
            state["held"] = x
    return total, changes


def none_or_a_tuple(X: FLOAT["N"]):
    @script
    def added(total, x):
        return x if total is None else total + x

    best = total = None
    for i, x in enumerate(X):
        total = added(total, x)
        if best is None or x > best[0]:
            best = x, i
    return (best or (np.float32(0), -1)), total is None


def reads_only_once_filled(X: FLOAT["N"]):
    counts, sums, previous = [], [], None
    for t, x in enumerate(X):
        if previous is None or (x > 0) != previous:
            counts.append(1)
        else:
            counts[-1] += 1
        previous = x > 0
        for earlier in range(t):
            x = x + sums[earlier] / 2
        sums.append(x)
    return sum(counts[::2]), sum(sums, np.float32(0))


def nested_comprehension(X: FLOAT["N"]):
    products = [x * y for x in X if x > 0 for k in (1, 2) for y in X[k:] if y < x]
    return sum(products, np.float32(0)), next((i for i, x in enumerate(X) if x < 0), -1)


def generators(X: FLOAT["N"]):
    largest = max(x * x for x in X) if len(X) else np.float32(0)
    count = sum(1 for x in X if x > 0 if x < 3)
    return any(x < 0 for x in X), all(x < 0 for x in X), largest, count


@pytest.mark.parametrize(
    "function",
    [
        layers,
        nested_items,
        attributes,
        key_of_both_arms,
        read_while_growing,
        monotonic_stack,
        backward_pass,
        counted_by_index,
        none_at_first,
        none_by_turns,
        none_or_a_tuple,
        reads_only_once_filled,
        nested_comprehension,
        generators,
    ],
)
def test_means_what_it_does_in_python(function):
    check_as_python(script(function), *VECTORS)


def test_a_list_as_a_work_stack():
    @script
    def leaves(n: INT64):
        todo, count = [n], 0
        while todo:
            k = todo.pop()
            if k < 2:
                count += 1
            else:
                todo += [k - 1, k - 2]
        return count

    check_as_python(leaves, (i64(6),), (i64(0),))


def test_a_filter_that_keeps_nothing():
    @script
    def positive(X: FLOAT["N"]):
        return np.array([x * 2 for x in X if x > 0])

    check(positive, [((X,), X[X > 0] * 2) for (X,) in VECTORS])


def test_ragged_pieces_are_joined():
    @script
    def fn(X: FLOAT["N", 3]):
        pieces, columns, alike = [X[0, :2]], [], []
        for x in X:
            if x[0] > 0:
                pieces.append(x[x > 0])
            columns.append(X[:2, x > 0])
            alike.append(x * 2)
        return np.concatenate(pieces), np.hstack(columns), np.concatenate(alike), np.vstack(alike)

    check_as_python(fn, (f32([[1, -2, 3], [-1, -1, -1], [4, 5, 6]]),), (f32([[-1, -1, -1]]),))


def test_a_helper_stacks_what_a_loop_of_no_steps_gave():
    def helper(x, steps):
        rows, more = [], []
        for _ in range(steps):
            rows.append(x)
        while len(more) < steps:
            more.append(x)
        assert more == []
        return stack(rows), stack(more)

    @script
    def fn(x: FLOAT[2]):
        return helper(x, 0)

    check(fn, [((f32([1, 2]),), [np.zeros((0, 2), np.float32)] * 2)])


def test_using_none_makes_the_model_fail():
    @script
    def first_positive(X: FLOAT["N"]):
        found = None
        for x in X:
            if found is None and x > 0:
                found = x
        return found + 1  # <- here

    check_as_python(first_positive, *VECTORS[:2])
    for (X,) in VECTORS[2:]:
        with pytest.raises(Error, match="found \\+ 1"):
            first_positive.compile()(X)


def test_dataclasses_as_state():
    @dataclasses.dataclass(frozen=True, slots=True)
    class State:
        total: object

    @script
    def fn(X: FLOAT["N"]):
        state, _ = scan(lambda s, x: (State(s.total + x), None), State(X[0]), X)
        return while_loop(lambda s: s.total > 1, lambda s: State(s.total / 2), state).total

    check(fn, [((f32([1, 2, 3]),), f32(0.875))])


def test_scan_of_a_length():
    @script
    def powers(h: FLOAT[2], steps: INT64):
        return scan(lambda h, _: (h * 2, h), h, length=steps, allow_empty=True)[1]

    h = f32([1, 3])
    check(powers, [((h, i64(n)), h * f32(2 ** np.arange(n))[:, None]) for n in (0, 3)])
    with pytest.raises(Error, match="differ in length: 2 and 3"):
        scan(lambda h, x: (h, x), h, h, length=3)


def changes_a_global(X: FLOAT["N"]):
    for x in X:
        SHARED["total"] = x  # <- here
    return X


def adds_a_key(X: FLOAT["N"]):
    seen = {}
    for x in X:  # <- here
        seen["last"] = x
    return seen["last"]


def changes_what_it_goes_over(X: FLOAT["N"]):
    ys = [x for x in X]
    for y in ys:  # <- here
        ys[-1] = y
    return stack(ys)


def appends_what_it_changes(X: FLOAT["N"]):
    state, history = [0.0], []
    for x in X:  # <- here
        state[0] = x
        history.append(state)
    return stack(history)


def shares_what_it_changes(X: FLOAT["N"]):
    a, b = [0.0], [1.0]
    if X[0] > 0:
        a = b
        b[0] = X[1]
    return a[0]  # <- here


def reads_ragged_items(X: FLOAT["N"]):
    pieces = [X]
    for x in X:  # <- here
        pieces.append(pieces[-1][pieces[-1] > x])
    return pieces[-1]


def changes_rank_in_scan(X: FLOAT["N", 3]):
    def step(state, x):
        h = (state["h"] + x)[0]  # <- here
        return {"h": h * 2}, None

    return scan(step, {"h": X[0]}, X)[0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (changes_a_global, "from outside is changed"),
        (adds_a_key, "`seen` gains or loses a key"),
        (changes_what_it_goes_over, "changed by the loop that goes over it"),
        (appends_what_it_changes, "another variable or list also takes it"),
        (shares_what_it_changes, "another variable or list also takes it"),
        (reads_ragged_items, "its items need one shape"),
        (changes_rank_in_scan, r'`state\["h"\]` became FLOAT'),
    ],
)
def test_refusals(function, words):
    with refused(words):
        script(function).to_model_proto()
