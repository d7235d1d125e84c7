"""einops on tensors whose sizes are known only at run time."""

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import script
from tests.support.scripts import check_as_python

einops = pytest.importorskip("einops")
array_api = pytest.importorskip("einops.array_api")

INPUTS = [(np.arange(b * t * 6, dtype="f").reshape(b, t, 6),) for b, t in ((2, 4), (1, 2))]


@pytest.mark.parametrize("library", [einops, array_api], ids=["einops", "array_api"])
def test_patterns(library):
    @script
    def patterns(x: FLOAT["B", "T", 6]):
        heads = library.rearrange(x, "b t (h d) -> (b h) t d", h=2)
        pooled = library.reduce(x, "b (t two) c -> b t c", "max", two=2)
        copies = library.repeat(x[:, 0], "b c -> b t c", t=x.shape[1])
        packed, shapes = library.pack([x, x[:, 0]], "b * c")
        return heads, pooled, copies, packed, library.unpack(packed, shapes, "b * c")

    model = check_as_python(patterns, *INPUTS)
    assert [
        d.dim_param or d.dim_value for d in model.graph.output[0].type.tensor_type.shape.dim
    ] == ["2*B", "T", 3]
