"""What `vmap` and `grad` of a program must give, from runs of the oracle on other inputs."""

import contextlib
import zlib

import numpy as np

from onnxscript_ext import grad, script, trees
from tests.random_programs.oracle import Oracle, flattened
from tests.random_programs.rounding import Rounding, Undefined

_SAMPLES = 4
_STEP = 2.0**-9
_SHORT_STEPS = (_STEP / 8, -_STEP / 4)


class Variations(Oracle):
    """An oracle that tries other inputs than the usual ones."""

    def __init__(self, text):
        super().__init__(text)
        self._random = np.random.default_rng(zlib.crc32(text.encode()))

    def some_of(self, names):
        """At least one of the names."""
        return [name for name in names if self._random.random() < 0.7] or list(names)

    def batch(self, sizes, mapped, usual_answer):
        """Feeds in which the ``mapped`` inputs have samples, and each sample's answer."""
        shared = self.inputs(sizes)
        samples, answers = [shared], [usual_answer]
        for number in range(1, _SAMPLES):
            own = self.inputs(sizes | {"sample": number})
            with contextlib.suppress(Undefined):
                answers.append(self.run(sizes, shared | {name: own[name] for name in mapped}))
                samples.append(own)
        return shared | {name: np.stack([own[name] for own in samples]) for name in mapped}, answers

    def slope(self, sizes, floats):
        """Feeds, a direction, the slope of `loss` along it, and how far that may be off.

        The feeds are moved off the halves, on which ties are common. Where a kink or a jump is
        still near, the slopes on the two sides differ, and so much is allowed.
        """
        feeds, direction = self.inputs(sizes), {}
        for name in floats:
            shape, dtype = feeds[name].shape, feeds[name].dtype
            feeds[name] = np.array(feeds[name] + self._random.integers(1, 32, shape) / 64, dtype)
            direction[name] = self._random.choice([-1, -0.5, 0.25, 1], shape)

        def at(step):
            moved = {n: np.array(feeds[n] + step * direction[n], feeds[n].dtype) for n in floats}
            return self.results(sizes, feeds | moved, Rounding())

        # The model runs only in the middle, so only there must no decision depend on rounding.
        results = [at(-_STEP), self.run(sizes, feeds)[0], at(_STEP)]
        if not all(np.isfinite(result).all() for result in flattened(results)):
            raise Undefined("an infinite result has no slope")
        for first, last in zip(results[0], results[2], strict=True):
            if np.asarray(first).dtype.kind != "f" and not np.array_equal(first, last):
                raise Undefined("the many small jumps of an integer would look like a slope")
        before, here, after = map(loss, results)
        noise = 2.0**-19 * (1 + loss([np.abs(result, dtype=float) for result in results[1]]))
        slope = (after - before) / (2 * _STEP)
        # Equal jumps on both sides hide in the second difference, but not in shorter steps.
        nearer = max(abs((loss(at(step)) - here) / step - slope) for step in _SHORT_STEPS)
        doubt = (abs(after - 2 * here + before) + noise) / _STEP + 2 * nearer
        return feeds, direction, slope, doubt + abs(slope) / 100


def loss(results):
    """One number, in which neighbouring elements have different weights."""
    total = np.float64(0)
    for result in results:
        elements = np.ravel(result).astype(np.float64)
        total = total + np.sum(elements * (np.arange(len(elements)) % 3 + 1))
    return total


def gradient_model(main, opset, floats):
    """A model with the inputs of ``main``, which gives the gradients of `loss` by the floats."""

    @script(default_opset=opset)
    def gradients(given):
        def of_floats(varied):
            return loss(trees.flat(main(**(given | varied))))

        return list(grad(of_floats)({name: given[name] for name in floats}).values())

    return gradients.to_model_proto(given=main.__annotations__)
