"""Filling a template, and putting pictures inside it."""

from base64 import b64encode
from functools import cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from ..io.claim import Kind
from ..io.display import counted
from ..io.files import write_text

SIGNATURE = '<meta name="generator" content="sheetlab">'
"""In the head of every page."""

PAGE = Kind("a page", is_unrecorded=lambda path: SIGNATURE.encode() in path.read_bytes())


def write_page(template: str, path: Path, **content: Any) -> None:
    write_text(path, _environment().get_template(template).render(signature=SIGNATURE, **content))


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def png_uri(pixels: NDArray[np.uint8]) -> str:
    """Of a grey or RGB image."""
    return data_uri("image/png", bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels))))


def _number(value: float | None, spec: str = ".4f") -> str:
    return "\N{EN DASH}" if value is None else format(value, spec).replace("-", "\N{MINUS SIGN}")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=_number, signed=lambda value: _number(value, "+z.4f"), counted=counted, png=png_uri
    )
    return environment
