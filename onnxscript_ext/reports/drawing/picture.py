"""A picture of a model, through Graphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from onnxscript_ext.errors import Error
from onnxscript_ext.files.atomic import output_path, replacing
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.reports.drawing.diagram import to_dot
from onnxscript_ext.reports.subject import ModelOrScript, Shapes, model_of
from onnxscript_ext.reports.text import printable
from onnxscript_ext.shapes.inputs import InputShapes

MAX_LAYOUT_SECONDS = 120

_NO_GRAPHVIZ = "Graphviz's `dot` is not installed"


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture, which shows itself in a notebook. ``str`` gives its DOT text."""

    dot: str
    folded: int
    """How many nodes are hidden in folded boxes."""

    def __str__(self) -> str:
        return self.dot

    def to_svg(self) -> str:
        """The picture as SVG. Needs Graphviz."""
        return self._render("svg").decode().replace("\r\n", "\n")

    def to_png(self) -> bytes:
        """The picture as PNG. Needs Graphviz."""
        return self._render("png")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .svg, .png, .dot or .gv file, and return its path.

        Without Graphviz, warn and write the DOT text, under the same name but ending in .dot.
        """
        file = output_path(path)
        form = file.suffix.lower().removeprefix(".")
        if form not in ("svg", "png", "dot", "gv"):
            raise Error(f"cannot write {file}: a drawing's name ends in .svg, .png, .dot or .gv")
        if form in ("svg", "png") and shutil.which("dot") is None:
            file, form = file.with_suffix(".dot"), "dot"
            warnings.warn(f"{_NO_GRAPHVIZ}, so the drawing is DOT text in {file}", stacklevel=2)
        data = self._render(form) if form in ("svg", "png") else self.dot.encode()
        with replacing(file) as stream:
            stream.write(data)
        return file

    def _repr_mimebundle_(
        self, include: Collection[str] | None = None, exclude: Collection[str] | None = None
    ) -> dict[str, str]:
        def wanted(kind: str) -> bool:
            return (not include or kind in include) and kind not in (exclude or ())

        if wanted("image/svg+xml") and shutil.which("dot") is not None:
            return {"image/svg+xml": self.to_svg()}
        return {"text/plain": self.dot} if wanted("text/plain") else {}

    def _render(self, form: str) -> bytes:
        program = shutil.which("dot")
        if program is None:
            raise Error(f"{_NO_GRAPHVIZ}; the drawing's `dot` attribute has the DOT text")
        advice = "fold the model with a smaller depth, or save the DOT text as .dot"
        try:
            result = subprocess.run(
                [program, f"-T{form}"],
                input=self.dot.encode(),
                capture_output=True,
                timeout=MAX_LAYOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Error(f"Graphviz took over {MAX_LAYOUT_SECONDS} s; {advice}") from None
        except OSError as error:
            raise Error(f"cannot run {program}: {error.strerror or error}") from None
        if result.returncode or not result.stdout:
            reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Error(f"Graphviz failed ({printable(reason) or result.returncode}); {advice}")
        return result.stdout


@collector_paused()
def draw(
    model: ModelOrScript,
    path: str | os.PathLike[str] | None = None,
    *,
    depth: int | None = None,
    shape_nodes: bool = False,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
) -> Drawing:
    """One picture of the model, with bodies as nested boxes and shapes on the edges.

    Boxes more than ``depth`` deep are folded; by default, as few as keep the picture readable.
    A shape that the model computes is written as a formula where it is used, unless
    ``shape_nodes`` asks for the nodes that compute it. With ``path``, the picture is also saved.
    ``inputs`` and ``assume`` are as for ``infer_shapes``.
    """
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise Error(f"depth must be a whole number, 0 or more, not {depth!r}")
    copy = model_of(model)
    expand_calls(copy)
    shapes = Shapes(copy, inputs, assume, lenient=True)
    drawing = Drawing(*to_dot(copy.graph, shapes, depth, shape_nodes))
    if path is not None:
        drawing.save(path)
    return drawing
