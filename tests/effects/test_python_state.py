"""Python's mutable state around a conversion: shared containers, generators and second runs."""

import argparse
import dataclasses
import enum
import types

import numpy as np
import pytest
from onnxscript import BOOL, FLOAT, INT64, opset13
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, ModelWarning, inline, script, stack
from tests.support.arrays import NO, YES, f32, i64, rand
from tests.support.scripts import check, check_as_python, refused
from tests.support.sessions import runner


def add_to(state, x):
    state["h"] = state["h"] + x
    return state


def test_a_helper_may_change_state_that_nothing_else_holds():
    @script
    def fn(X: FLOAT["T", 2], h: FLOAT[2]):
        state, window = {"h": h}, [h, h]
        for x in X:
            state = add_to(state, x)
            window.append(x)
            window = window[1:]
        state["h"] = state["h"] + window[0]
        return state["h"]

    check_as_python(fn, (rand(3, 2), rand(2)), (rand(0, 2), rand(2)))


def test_a_helper_changes_carried_state_that_has_another_name():
    @script
    def fn(X: FLOAT["T", 2], h: FLOAT[2]):
        state = other = {"h": h}
        for x in X:  # <- here
            state = add_to(state, x)
        return state["h"], other["h"]

    with refused("a tensor decided which variables share it"):
        fn.to_model_proto()


def test_a_list_is_changed_after_a_loop_that_may_not_have_replaced_it():
    @script
    def fn(X: FLOAT["T", 2], h: FLOAT[2]):
        first = last = [h]
        for x in X:
            last = [last[0] + x]
        last[0] = -h  # <- here
        return first[0]

    with refused("a tensor decided which variables share it"):
        fn.to_model_proto()


def test_a_list_is_changed_after_a_loop_that_has_replaced_it():
    @script
    def fn(X: FLOAT[3, 2], h: FLOAT[2]):
        first = last = [h]
        for x in X:
            last = [last[0] + x]
        last.append(-h)
        return first[0], stack(last)

    check_as_python(fn, (rand(3, 2), rand(2)))


def test_a_list_may_be_itself_after_branches_in_two_loops():
    @script
    def fn(X: FLOAT[3], h: FLOAT):
        first = last = [h]
        for x in X:
            if x > 0:
                last = [x]
        for x in X:
            if x > 1:
                last = [-x]
        last[0] = -h  # <- here
        return first[0]

    with refused("a tensor decided which variables share it"):
        fn.to_model_proto()


def test_a_carried_list_is_changed_once_it_has_no_other_name():
    @inline
    def summed(state, X):
        for x in X:
            state = [state[0] + x]
        return state

    @script
    def fn(X: FLOAT["T"], h: FLOAT):
        state = [h]
        state = summed(state, X)
        state.append(h)
        return stack(state)

    check(fn, [((f32([1, 2]), f32(4)), f32([7, 4])), ((f32([]), f32(4)), f32([4, 4]))])


def test_a_chosen_list_has_a_name_that_the_arms_do_not_use():
    @script
    def fn(X: FLOAT[2], flag: BOOL):
        chosen = other = [X]
        if flag:
            chosen = [-X]
        chosen += [X]  # <- here
        return stack(other)

    with refused("a tensor decided which variables share it"):
        fn.to_model_proto()


def test_a_helper_changes_a_chosen_dict():
    @script
    def fn(X: FLOAT[2], flag: BOOL):
        a, b = {"h": X}, {"h": -X}
        add_to(a if flag else b, X)  # <- here
        return a["h"]

    with refused("a tensor decided which variables share it"):
        fn.to_model_proto()


def test_plus_equals_appends_under_tensor_control_flow():
    @script
    def fn(X: FLOAT["T"]):
        ys = same = []
        total = 0.0
        for x in X:
            total += x
            ys += [total]
            if x > 0:
                ys += [x, -x]
        return stack(same)

    check_as_python(fn, (f32([1, -2, 3]),))
    check(fn, [((f32([]),), f32([]))])


def test_a_typed_dict_is_the_callers_own():
    @script
    def fill(state: {"h": FLOAT[2]}):
        state["h"] = -state["h"]

    @script
    def fn(X: FLOAT[2]):
        state = {"h": X}
        fill(state)
        match state:
            case {"h": np.ndarray()} as same:
                same["h"] = same["h"] * 2
        return state["h"]

    check(fn, [((f32([1, 2]),), f32([-2, -4]))])


def test_a_target_is_read_before_the_right_side_changes_it():
    @script
    def fn(X: FLOAT[2]):
        box, state = types.SimpleNamespace(h=+X), {"h": +X}
        state["h"] += add_to(state, X)["h"]
        box.h += add_to(vars(box), X)["h"]
        return box.h, state["h"]

    check(fn, [((f32([1, 2]),), (f32([3, 6]), f32([3, 6])))])


def test_a_decorated_helper_draws_from_the_global_generator():
    @inline
    def noisy(x):
        return x + np.random.rand()

    @script
    def fn(X: FLOAT["T"]):
        return stack([noisy(x) for x in X])  # <- here

    with refused("a random generator is changed"):
        fn.to_model_proto()


def test_a_namespace_is_watched():
    options = argparse.Namespace(step=0)

    def next_step():
        options.step += 1
        return options.step

    @script
    def fn(X: FLOAT["T"]):
        return stack([x * next_step() for x in X])  # <- here

    with refused("is changed under tensor control flow"):
        fn.to_model_proto()


def test_a_conversion_that_starts_again_repeats_no_effect():
    scales = [2, 3]

    @script(default_opset=opset13)
    def fn(K: INT64[1]):
        return (K * scales.pop(0)) & 7  # Needs opset 18.

    with pytest.warns(ModelWarning, match="`scales` is changed by the script"):
        assert runner(fn.to_model_proto())(i64([3]))[0] == 6
    assert scales == [2, 3]


def test_a_conversion_that_starts_again_cannot_rewind_an_iterator():
    scales = iter([2, 3])

    @script(default_opset=opset13)
    def fn(K: INT64[1]):
        return (K * next(scales)) & 7

    with pytest.raises(ConversionError, match="`scales` is advanced"):
        fn.to_model_proto()


def test_an_eager_call_advances_an_iterator_once():
    scales = iter([2, 3, 4])

    @script
    def fn(X: FLOAT["N"]):
        return X * next(scales), len(X)

    assert [fn(f32([1]))[0][0] for _ in range(2)] == [2, 3]


def test_compile_sees_one_changed_element_of_a_large_weight():
    weight = np.zeros(5000, np.float32)

    @script
    def fn(X: FLOAT):
        return X + weight

    assert fn.compile()(0.0)[1] == 0
    weight[1] = 5
    assert fn.compile()(0.0)[1] == 5


@pytest.mark.parametrize("size", [1, 5000, 100_000])
def test_an_array_that_is_changed_used_and_changed_back_is_refused(size):
    @script
    def fn(X: FLOAT):
        signs = np.ones(size, np.float32)
        for _ in range(3):
            np.negative(signs, out=signs)
            X = X + signs
        return X

    with pytest.raises(ConversionError, match="`signs` is changed after the model has used it"):
        fn.to_model_proto()


def test_a_helper_changes_one_element_of_a_large_weight_in_use():
    def one_hot(buffer, index):
        buffer[index] = 1
        return buffer

    @script
    def fn(X: FLOAT):
        buffer = np.zeros(5000, np.float32)
        return X * one_hot(buffer, 1), X * one_hot(buffer, 2)

    with pytest.raises(ConversionError, match="changed after the model has used it"):
        fn.to_model_proto()


def test_attribute_parameters_stay_what_they_are():
    class Sign(enum.IntEnum):
        MINUS = -1

    @script
    def inner(X, perm: list[int], sign: int):
        perm.reverse()
        return op.Transpose(-X if sign is Sign.MINUS else X, perm=perm)

    @script
    def fn(X: FLOAT[2, 2]):
        return inner(X, [0, 1], Sign.MINUS)

    check(fn, [((rand(2, 2),), -rand(2, 2).T)])


def test_a_called_script_returns_a_filled_list_an_object_and_a_closure():
    @dataclasses.dataclass
    class Box:
        value: object

    @script
    def inner(X, flag):
        ys = []
        for x in X:
            ys.append(x + 1)
        negated = -X
        return ys, Box(X * 2), lambda: negated if flag else X

    @script
    def fn(X: FLOAT["N"], flag: BOOL):
        ys, box, later = inner(X, flag)
        return stack(ys) + box.value + later()

    check(fn, [((f32([1, 2]), YES), f32([3, 5])), ((f32([1, 2]), NO), f32([5, 9]))])
