"""What an export leaves in the user's objects, iterators and random generators."""

import collections
import functools
import itertools
import linecache
import random

import numpy as np
import pytest
from onnxscript import BOOL, FLOAT

from onnxscript_ext import ConversionError, ModelWarning, scan, script
from tests.support.arrays import f32
from tests.support.comparing import assert_same
from tests.support.scripts import check, check_as_python

ONES = f32([1, 1])


class Stream:
    steps = 0

    def __init__(self):
        self.h = f32([0, 0])

    @script
    def step(self, x: FLOAT[2]):
        self.h = self.h + x
        return self.h

    @script
    def count(self, x: FLOAT[2]):
        self.steps += 1
        return x * self.steps

    @script
    def fail(self, x: FLOAT[2]):
        self.h = self.h + x
        return x @ np.eye(3)


@pytest.mark.parametrize(
    ("method", "line"), [("step", "self.h = self.h + x"), ("count", "self.steps += 1")]
)
def test_state_on_self_is_put_back(method, line):
    stream = Stream()
    h, function = stream.h, getattr(stream, method)
    with pytest.warns(ModelWarning, match="keeps no state between its runs") as caught:
        assert_same(function.compile()(ONES), ONES)
    assert [linecache.getline(w.filename, w.lineno).strip() for w in caught] == [line]
    assert list(vars(stream)) == ["h"] and stream.h is h
    assert_same([function(ONES), function(ONES)], [ONES, 2 * ONES])


def test_a_failed_export_leaves_nothing_on_self():
    stream = Stream()
    h = stream.h
    with pytest.raises(ConversionError):
        stream.fail.to_model_proto()
    assert stream.h is h


@pytest.mark.parametrize(
    ("make", "keep"),
    [
        (list, list.append),
        (collections.deque, collections.deque.append),
        (dict, lambda cache, x: cache.setdefault("keys", []).append(x)),
    ],
)
def test_no_tensor_stays_in_a_container(make, keep):
    held = make()
    with pytest.warns(ModelWarning, match="`held` is changed by the script"):
        script(lambda X: (keep(held, X), X)[1]).to_model_proto(X=FLOAT[2])
    assert not held


def test_no_tensor_stays_in_a_global():
    def remember(x):
        global last_seen
        last_seen = x
        return x

    with pytest.warns(ModelWarning, match="`last_seen` is changed by the script"):
        script(lambda X: remember(X)).to_model_proto(X=FLOAT[2])
    assert "last_seen" not in globals()


def test_no_tensor_stays_in_a_cached_property():
    class Net:
        @functools.cached_property
        def doubled(self):
            return 2 * self.x

        @script
        def forward(self, X: FLOAT[2]):
            self.x = X
            result = self.doubled
            del self.x
            return result

    net = Net()
    assert_same(net.forward.compile()(ONES), 2 * ONES)
    assert not vars(net)


def test_a_cache_and_a_log_of_python_values_stay():
    cache, log = {}, []

    @script
    def fn(X: FLOAT[2]):
        log.append("called")
        return X * cache.setdefault(len(X), f32([1, 2]))

    check(fn, [((ONES,), f32([1, 2]))])
    assert list(cache) == [2] and log


def test_a_block_sees_what_the_script_has_put_on_self():
    class Net:
        scale = 1.0

        @script
        def forward(self, X: FLOAT["T"], flag: BOOL):
            total = 0.0
            for self.scale in (2.0, 3.0):
                for x in X:
                    total = total + x * self.scale
            if flag:
                setattr(self, "scale", 5.0)  # noqa: B010
            return total

    net = Net()
    with pytest.raises(ConversionError, match="changed under tensor control flow"):
        net.forward.to_model_proto()
    with pytest.warns(ModelWarning, match="is changed by the script"):
        assert_same(net.forward.compile(flag=False)(ONES), f32(10))
    assert not vars(net)


def forever():
    while True:
        yield from (2.0, 3.0, 5.0)


def second_lap():
    gains = itertools.cycle([2.0, 3.0, 5.0])
    list(itertools.islice(gains, 6))
    return gains


def started(iterator):
    next(iterator)
    return iterator


ITERATORS = {
    "cycle": lambda: itertools.cycle([2.0, 3.0, 5.0]),
    "cycle in its second lap": second_lap,
    "count": lambda: itertools.count(2.0),
    "chain": lambda: started(itertools.chain([1.0, 2.0, 3.0], [5.0, 7.0])),
    "islice": lambda: itertools.islice(forever(), 9),
    "map": lambda: map(float, range(2, 9)),
    "generator": lambda: started(forever()),
    "generator of equal items": lambda: started(1.0 if k < 3 else 2.0 for k in [1, 1, 1, 5, 5]),
    "nested": lambda: started(a * b for a, b in zip(forever(), second_lap(), strict=False)),
}
iterators = pytest.mark.parametrize("make", ITERATORS.values(), ids=ITERATORS)


def take(values):
    return float(np.fromiter(values, float, 1)[0])


@iterators
def test_an_iterator_that_a_tensor_loop_advances_is_refused(make):
    gains = make()

    @script
    def fn(X: FLOAT["T"], total: FLOAT):
        for _ in X:
            total = total * take(gains)
        return total

    with pytest.raises(ConversionError, match="changed under tensor control flow"):
        fn.to_model_proto()


@iterators
def test_an_iterator_that_a_range_advances_is_unrolled(make):
    @script
    def fn(X: FLOAT[2]):
        gains = make()
        for _ in range(3):
            X = X * take(gains)
        return X

    check_as_python(fn, (ONES,))


@iterators
def test_an_eager_scan_advances_an_iterator_once_for_each_step(make):
    gains, same = make(), make()
    total, _ = scan(lambda total, x: (total + x * take(gains), None), 0.0, ONES)
    assert total == next(same) + next(same)


def test_an_export_says_that_it_advanced_an_iterator():
    gains = second_lap()
    with pytest.warns(ModelWarning, match="cannot be put back"):
        assert_same(script(lambda X: X * next(gains)).compile(X=FLOAT[2])(ONES), 2 * ONES)


def torch_draw():
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(0)
    return lambda: float(torch.rand((), generator=generator))


DRAWS = {
    "Generator": lambda: np.random.default_rng(0).random,
    "RandomState": lambda: np.random.RandomState(0).rand,
    "Random": lambda: random.Random(0).random,
    "torch": torch_draw,
}


@pytest.mark.parametrize("make", DRAWS.values(), ids=DRAWS)
def test_a_random_generator_is_put_back(make):
    draw, first = make(), make()()

    @script
    def once(X: FLOAT[2]):
        return X * draw()

    @script
    def each_step(X: FLOAT["T"]):
        return scan(lambda total, x: (total + x * draw(), None), 0.0, X)[0]

    with pytest.warns(ModelWarning, match="a random generator is changed"):
        assert_same(once.compile()(ONES), f32([first, first]))
    with pytest.raises(ConversionError, match="a random generator is changed"):
        each_step.to_model_proto()
    assert draw() == first
