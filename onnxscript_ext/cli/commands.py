"""The commands and their options.

Each imports what it needs when it runs, so that ``--help`` loads neither NumPy nor ONNX.
"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from onnxscript_ext.cli.parameters import (
    Assume,
    Bind,
    Check,
    Feeds,
    FreezeWeights,
    Inputs,
    Json,
    ModelArgument,
    Output,
    RequiredOutput,
    Runtime,
    Sizes,
    StripMetadata,
    Summary,
    Verbose,
    output_option,
)


class _Commands(TyperGroup):
    """The commands, with no ``<bool>`` after a flag in their help: a flag takes no value."""

    def get_params(self, ctx: Any) -> Any:
        for command in self.commands.values():
            _blank_flags(command.get_params(ctx))
        return _blank_flags(super().get_params(ctx))


def _blank_flags(parameters: Any) -> Any:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


app = typer.Typer(
    cls=_Commands,
    help="Export ONNX models from scripts. Infer, simplify, optimise, verify and inspect models.",
    epilog="Example: onnxscript-ext profile model.onnx --set T=100",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *(f"onnxscript-ext {line}" for line in lines)])


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"onnxscript-ext {version('onnxscript-ext')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command(
    epilog=_examples(
        "export models.py:cumulative_sum --bind body_graph=Body -o sum.onnx",
        "export vad.onnx --bind sr=16000 --outputs output -o small.onnx",
    )
)
def export(
    script: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:NAME|MODEL",
            help="A script, whose file is run, or a model. NAME may be left out if there is one.",
        ),
    ],
    output: RequiredOutput,
    bind: Bind = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--inputs", metavar="NAME,...", help="Cut a model: values to take as inputs."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--outputs", metavar="NAME,...", help="Cut a model: values to return."),
    ] = None,
    inline: Annotated[bool, typer.Option("--inline", help="Expand calls of scripts.")] = False,
    optimize: Annotated[bool, typer.Option("--optimize", help="Optimise the model.")] = False,
    opset: Annotated[
        int | None,
        typer.Option(
            "--opset", metavar="VERSION", min=1, help="A default, or with --runtime a must."
        ),
    ] = None,
    runtime: Runtime = None,
) -> None:
    """Convert a script to a model, or cut a model and freeze its inputs."""
    from onnxscript_ext.cli import actions

    options = {"inline": inline, "optimize": optimize, "opset_version": opset, "runtime": runtime}
    cuts = {role: names for role, names in (("inputs", inputs), ("outputs", outputs)) if names}
    actions.export(
        script, output, bind, cuts, {name: value for name, value in options.items() if value}
    )


@app.command(
    epilog=_examples(
        "infer rec.onnx --input x=1,3,48,218 -o shaped.onnx",
        'infer det.onnx --set batch=1 --assume "H % 32 == 0"',
    )
)
def infer(
    model: ModelArgument,
    output: Output = None,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
    summary: Summary = False,
    json: Json = False,
) -> None:
    """Show every value's shape, and what the model needs of its sizes."""
    from onnxscript_ext.cli import actions

    job = actions.Job(model, bind, inputs, sizes, assume, output=output)
    actions.infer(job, summary=summary, as_json=json)


@app.command(epilog=_examples("simplify in.onnx -o out.onnx --check"))
def simplify(
    model: ModelArgument,
    output: Output = None,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
    freeze_weights: FreezeWeights = False,
    strip_metadata: StripMetadata = False,
    check: Check = False,
    feeds: Feeds = None,
    verbose: Verbose = False,
) -> None:
    """Fold constants and shapes, and remove what is not needed."""
    from onnxscript_ext.cli import actions

    job = actions.Job(model, bind, inputs, sizes, assume, output=output, feeds=feeds)
    job.prepare(freeze_weights=freeze_weights, strip_metadata=strip_metadata)
    actions.simplify(job, check=check, verbose=verbose)


@app.command(epilog=_examples("optimize in.onnx -o out.onnx --typical T=200 --typical B=1 --tune"))
def optimize(
    model: ModelArgument,
    output: Output = None,
    typical: Annotated[
        list[str] | None,
        typer.Option(metavar="SYMBOL=SIZE", help="The size to be fast at. It stays a symbol."),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Time the candidates, and keep the fastest.")
    ] = False,
    free_length: Annotated[
        str | None,
        typer.Option(metavar="SYMBOL", help="Let a model with unrolled steps take any length."),
    ] = None,
    no_native: Annotated[
        bool, typer.Option("--no-native", help="Do not turn loops into LSTM, GRU, RNN or CumSum.")
    ] = False,
    runtime: Runtime = None,
    opset: Annotated[
        int | None,
        typer.Option("--opset", metavar="VERSION", help="Convert to this opset, from 13 on."),
    ] = None,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
    freeze_weights: FreezeWeights = False,
    strip_metadata: StripMetadata = False,
    check: Check = False,
    feeds: Feeds = None,
    verbose: Verbose = False,
) -> None:
    """Simplify, and rewrite loops to run faster."""
    from onnxscript_ext.cli import actions

    job = actions.Job(model, bind, inputs, sizes, assume, output=output, feeds=feeds)
    job.prepare(freeze_weights=freeze_weights, strip_metadata=strip_metadata)
    how = {"tune": tune, "native": not no_native, "runtime": runtime, "opset_version": opset}
    actions.optimize(job, typical, **how, free_length=free_length, check=check, verbose=verbose)


@app.command(epilog=_examples("batch in.onnx -o out.onnx --axis state=1 --axis rate=none"))
def batch(
    model: ModelArgument,
    output: RequiredOutput,
    axes: Annotated[
        list[str] | None,
        typer.Option(
            "--axis",
            metavar="NAME=AXIS",
            help="The batch axis of an input or output, or none. By default its first of size 1.",
        ),
    ] = None,
    name: Annotated[str, typer.Option(metavar="SYMBOL", help="What to call the size.")] = "batch",
    inputs: Inputs = None,
    sizes: Sizes = None,
    bind: Bind = None,
) -> None:
    """Give a model that was frozen at batch 1 a batch of any size."""
    from onnxscript_ext.cli import actions

    actions.batch(actions.Job(model, bind, inputs, sizes, output=output), axes, name)


@app.command(
    epilog=_examples(
        "verify in.onnx out.onnx", "verify models.py:cumulative_sum --bind body_graph=Body"
    )
)
def verify(
    original: Annotated[
        str,
        typer.Argument(
            metavar="ORIGINAL",
            help="The reference: a model, or a script as FILE.py:NAME, which runs eagerly.",
            show_default=False,
        ),
    ],
    result: Annotated[
        str | None,
        typer.Argument(
            metavar="[RESULT]",
            help="The model or script to check. By default, the original's own model.",
            show_default=False,
        ),
    ] = None,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
    feeds: Feeds = None,
    rtol: Annotated[float, typer.Option(min=0, help="The relative tolerance for floats.")] = 1e-3,
    atol: Annotated[float, typer.Option(min=0, help="The absolute tolerance for floats.")] = 1e-4,
) -> None:
    """Check that a model matches the original, with onnxruntime's optimisations off and on."""
    from onnxscript_ext.cli import actions

    targets = [original] if result is None else [original, result]
    actions.verify(targets, bind, inputs, sizes, assume, feeds, rtol=rtol, atol=atol)


@app.command(epilog=_examples("stream in.onnx --axis T --chunk 8 -o out.onnx"))
def stream(
    model: ModelArgument,
    output: Output = None,
    axis: Annotated[
        str, typer.Option(metavar="SYMBOL", help="The time axis in the shapes of the inputs.")
    ] = "T",
    chunk: Annotated[
        int | None, typer.Option(metavar="FRAMES", min=1, help="Fix the size of a chunk.")
    ] = None,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
) -> None:
    """Turn a model of a whole sequence into one that takes chunks and carries a state."""
    from onnxscript_ext.cli import actions

    job = actions.Job(model, bind, inputs, sizes, assume, output=output)
    actions.stream(job, axis=axis, chunk=chunk)


@app.command(epilog=_examples("profile in.onnx --set T=100 --json"))
def profile(
    model: ModelArgument,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Also time each node in onnxruntime.")
    ] = False,
    feeds: Feeds = None,
    summary: Summary = False,
    json: Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, a row for each node.")] = False,
) -> None:
    """Count multiply-accumulates, parameters and activation bytes."""
    if json and csv:
        raise typer.BadParameter("give either --json or --csv")
    from onnxscript_ext.cli import actions

    form = "json" if json else "csv" if csv else "summary" if summary else "table"
    job = actions.Job(model, bind, inputs, sizes, assume, feeds=feeds)
    actions.profile(job, measure=measure, form=form)


@app.command(epilog=_examples("draw in.onnx -o model.svg", "draw in.onnx -o top.png --depth 1"))
def draw(
    model: ModelArgument,
    output: Annotated[
        Path | None, output_option("A .svg, .png or .dot file; else DOT is printed.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="LEVELS", min=0, help="Fold the boxes below this depth.")
    ] = None,
    shape_nodes: Annotated[
        bool, typer.Option("--shape-nodes", help="Draw the nodes that compute known shapes, too.")
    ] = False,
    inputs: Inputs = None,
    sizes: Sizes = None,
    assume: Assume = None,
    bind: Bind = None,
) -> None:
    """Draw the model, with bodies as nested boxes."""
    from onnxscript_ext.cli import actions

    job = actions.Job(model, bind, inputs, sizes, assume, output=output)
    actions.draw(job, depth=depth, shape_nodes=shape_nodes)


@app.command(epilog=_examples("source in.onnx -o model.py"))
def source(
    model: ModelArgument,
    output: Annotated[Path | None, output_option("A .py file. Large weights go beside it.")] = None,
    bind: Bind = None,
) -> None:
    """Print the model as a Python script."""
    from onnxscript_ext.cli import actions

    actions.source(actions.Job(model, bind, output=output))
