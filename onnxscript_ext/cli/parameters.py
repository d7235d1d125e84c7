"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _file(text: str) -> Path:
    from onnxscript_ext.files.atomic import output_path

    return output_path(text)


def output_option(text: str = "Where to write the model.") -> Any:
    """The option ``--output``, with this help."""
    return typer.Option("--output", "-o", metavar="FILE", parser=_file, help=text)


ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A model, binary or text, or a script as FILE.py:NAME.",
        show_default=False,
    ),
]
Output = Annotated[Path | None, output_option()]
RequiredOutput = Annotated[Path, output_option()]
Bind = Annotated[
    list[str] | None,
    typer.Option(
        "--bind",
        metavar="NAME=VALUE",
        help="Give a parameter a name from its file, an expression, or a .npy or .onnx file.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=SHAPE", help="An input's shape, as in x=1,3,H,W."),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SYMBOL=SIZE", help="Fix a symbol, as in batch=1."),
]
Assume = Annotated[
    list[str] | None,
    typer.Option("--assume", metavar="FACT", help='A fact about symbols, as in "H % 32 == 0".'),
]
Runtime = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="What will run it: onnxruntime, portable, openvino, tract or static."
    ),
]
Check = Annotated[
    bool, typer.Option("--check", help="Run and time both models. Write nothing if they differ.")
]
FreezeWeights = Annotated[
    bool, typer.Option("--freeze-weights", help="Make constants of weights that are also inputs.")
]
StripMetadata = Annotated[
    bool, typer.Option("--strip-metadata", help="Remove the exporter's notes, with their paths.")
]
Feeds = Annotated[
    Path | None,
    typer.Option("--feeds", metavar="FILE.npz", help="Run on these inputs, not on made-up ones."),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="List each change and refusal.")]
Summary = Annotated[bool, typer.Option("--summary", help="Leave out the list of nodes.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
