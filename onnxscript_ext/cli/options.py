"""The values of options: shapes and sizes as people type them, and files of inputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from onnxscript_ext.dims.parse import parse_formula
from onnxscript_ext.errors import Error
from onnxscript_ext.spelling import offer

ShapeOption = list[int | str | None]

_NUMBER = re.compile(r"[0-9]{1,18}")
_UNKNOWN = ("?", "-1", "None")
_BRACKETS = ("[]", "()", "{}")
_COMMA = re.compile(r"[,;](?![^(),]*(?:,[^(),]*){0,8}\))")  # But not one in Max(H, W).
# An x separates sizes beside a digit or a capital, so that a name such as max_len stays whole.
_TIMES = re.compile(
    r"\s?\u00d7\s?|(?<=[0-9])\s?[*X]\s?(?=[0-9])|(?<=[0-9A-Z?]) ?x ?| ?x ?(?=[-0-9A-Z?])|\s"
)


def parse_inputs(texts: Iterable[str], ranks: Mapping[str, int | None]) -> dict[str, ShapeOption]:
    """The shapes that ``--input`` gives. ``ranks`` has the model's inputs."""
    shapes = {}
    for text in texts:
        name, sizes = _split_name(text.strip(), ranks)
        if name in shapes:
            raise Error(f"--input gives a shape to {name!r} twice")
        shapes[name] = [_size(part, text) for part in _split_sizes(sizes, ranks[name])]
    return shapes


def _split_name(text: str, names: Collection[str]) -> tuple[str, str]:
    """Split the text of ``--input`` into the input's name and its sizes.

    Names may hold colons and equals signs, so the model's own are tried first.
    """
    for name in sorted(names, key=len, reverse=True):
        rest = text.removeprefix(name).lstrip()
        if text.startswith(name) and rest.startswith(("=", ":", "[")):
            sizes = rest if rest[0] == "[" else rest[1:]
            if not re.search("[=:]", sizes):
                return name, sizes
    if (cut := max(text.rfind("="), text.rfind(":"))) >= 0:
        name = text[:cut].strip()
        raise Error(f"the model has no input {name!r}; {offer(name, names, 'inputs')}")
    if text in names or not text:
        raise Error(f"--input {text!r} has no shape; write it like {text or 'x'}=1,3,H,W")
    if len(names) != 1:
        raise Error(f"--input {text!r} needs the name of an input; {offer('', names, 'inputs')}")
    return next(iter(names)), text


def _split_sizes(text: str, rank: int | None) -> list[str]:
    text = " ".join(text.split())
    if text[:1] + text[-1:] in _BRACKETS:
        text = text[1:-1].strip()
    if not text or (rank == 1 and text.isidentifier()):
        return [text] if text else []
    if len(parts := _COMMA.split(text)) > 1:
        return [part.strip() for part in (parts if parts[-1] else parts[:-1])]
    return _TIMES.split(text)


def _size(text: str, option: str) -> int | str | None:
    if text in _UNKNOWN:
        return None
    if _NUMBER.fullmatch(text):
        return int(text)
    name = text.strip("'\"")
    if isinstance(parse_formula(name), int | None):
        raise Error(
            f"cannot read the size {text!r} in --input {option!r}; "
            "each is a whole number, a symbol or ?, as in x=1,3,H,W"
        )
    return name


def parse_sizes(texts: Iterable[str], option: str) -> dict[str, int]:
    """The values that options such as ``--set T=100`` or ``--set T=100,B=1`` give to symbols."""
    sizes: dict[str, int] = {}
    for text in texts:
        for part in re.split(r",(?=[^,]*[=:])", text):
            match = re.fullmatch(r"(.*?[^=:])(?:==?|:)\s*([0-9][0-9_]{0,17})", part.strip())
            if match is None:
                raise Error(f"cannot read {option} {text!r}; write it like {option} T=100")
            name, size = match[1].strip(), int(match[2].replace("_", ""))
            if sizes.setdefault(name, size) != size:
                raise Error(f"{option} gives {name!r} two sizes, {sizes[name]} and {size}")
    return sizes


def read_feeds(file: Path) -> dict[str, np.ndarray]:
    """The arrays in a .npz file, by name."""
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive}
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror or error}") from None
    except Exception:  # NumPy and zipfile raise many kinds for a foreign file.
        arrays = {}
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise Error(f"{file} holds no named arrays; write it like numpy.savez('feeds.npz', x=x)")
    return {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays.items()}
