"""An argument that NumPy rejects makes the model fail, also where only the run gives it."""

import numpy as np
import pytest

from tests.numpy_api.support import as_function, as_script
from tests.support.sessions import runner


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("np.pad(x, (1, n))", [0, 2], [-1]),
        ("np.pad(x, (n, 1), 'wrap')", [0, 5], [-1]),
        ("np.pad(x, (0, n - len(x)))", [3, 5], [2]),
        ("np.lib.stride_tricks.sliding_window_view(x, n)", [1, 3], [4, 9]),
        ("np.lib.stride_tricks.sliding_window_view(x[:n], 3)", [3], [2, 0]),
        ("np.broadcast_to(x, (2, n))", [3], [1]),
        ("np.broadcast_to(x[:n], (2, 1))", [1], [3]),
        ("np.repeat(x, [1, n, 2])", [0, 2], [-1]),
        ("np.choose(n, [x, -x])", [0, 1], [-1, 2]),
        ("np.stack(np.unravel_index(n, (2, 3)))", [0, 5], [-1, 6]),
        ("np.gradient(x[:n])", [2, 3], [0, 1]),
        ("np.gradient(x[:n], edge_order=2)", [3], [2]),
        ("np.histogram(x, 2, (n, 4))[0]", [0, 4], [5]),
        ("np.compress([1, 0, 1, n], x)", [0], [1]),
        ("np.quantile(x, n)", [0, 1], [-1, 2]),
        ("np.nanpercentile(x, [n, 50], method='lower')", [0, 100], [-1, 101]),
    ],
)
def test_it_fails_where_numpy_does(text, right, wrong, optimize):
    x, in_numpy = np.float32([4, 1, 2]), as_function(text, ["x", "n"])
    run = runner(as_script(text, x=x, n=np.array(0)).to_model_proto(optimize=optimize))
    for n in right:
        np.testing.assert_array_equal(run(x, np.array(n))[0], in_numpy(x, n))
    for n in wrong:
        with pytest.raises((ValueError, IndexError)):
            in_numpy(x, n)
        with pytest.raises(Exception, match="out of data bounds"):
            run(x, np.array(n))
