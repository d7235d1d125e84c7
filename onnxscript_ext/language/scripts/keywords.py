"""The keywords of a script's methods, spelt out for editors and for `help`.

The methods themselves take ``**keywords``, since they must know which were given, and since a
keyword may name a parameter of the script.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

_UNSET: Any = ...


def export_keywords(
    *,
    inline: bool = False,
    optimize: bool = False,
    runtime: str | None = None,
    opset_version: int | None = None,
    io_types: Any = None,
    input_types: Sequence[Any] | None = None,
    output_types: Sequence[Any] | None = None,
    value_infos: Mapping[str, Any] | None = None,
    ir_version: int = _UNSET,
    producer_name: str = _UNSET,
    producer_version: str = _UNSET,
    domain: str = _UNSET,
    model_version: int = _UNSET,
    doc_string: str = _UNSET,
    metadata_props: Mapping[str, str] = _UNSET,
    **bindings: Any,
) -> None:
    """What ``to_model_proto``, ``to_ir`` and ``save`` take."""


def compile_keywords(
    *,
    threads: int | None = None,
    providers: Sequence[str | tuple[str, dict[str, Any]]] | None = None,
    session_options: Any = None,
    inline: bool = False,
    optimize: bool = False,
    opset_version: int | None = None,
    io_types: Any = None,
    input_types: Sequence[Any] | None = None,
    **bindings: Any,
) -> None:
    """What ``compile`` takes. It also accepts the other options of an export."""


def takes(
    keywords: Callable[P, None],
) -> Callable[[Callable[Concatenate[S, ...], R]], Callable[Concatenate[S, P], R]]:
    """Declare that a method's ``**keywords`` are the parameters of this function."""
    return lambda method: _with_keywords(method, keywords)


def takes_after_path(
    keywords: Callable[P, None],
) -> Callable[
    [Callable[Concatenate[S, Any, ...], R]], Callable[Concatenate[S, str | os.PathLike[str], P], R]
]:
    """`takes`, for a method whose first argument is a path."""
    return lambda method: _with_keywords(method, keywords)


def _with_keywords(method: Any, keywords: Callable[..., None]) -> Any:
    own = inspect.signature(method)
    *leading, _ = own.parameters.values()
    parameters = [*leading, *inspect.signature(keywords).parameters.values()]
    method.__signature__ = own.replace(parameters=parameters)
    return method
