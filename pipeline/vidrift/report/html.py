"""Renders the HTML templates. Every value is escaped, and every image is embedded."""

from base64 import b64encode
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from vidrift import __version__
from vidrift.errors import message_formatter
from vidrift.files import write_atomically
from vidrift.report.table import format_percent


def encode_data_url(image: bytes, subtype: str = "jpeg") -> str:
    return f"data:image/{subtype};base64,{b64encode(image).decode()}"


@cache
def _get_environment() -> Environment:
    """Return the one environment, which retains its compiled templates."""
    environment = Environment(
        loader=PackageLoader("vidrift.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": format_percent,
        "data_url": encode_data_url,
        "message": lambda message: message_formatter.get()(message),
        "commas": "{:,}".format,
    }
    return environment


def write_page(path: Path, template: str, **values: Any) -> None:
    page = _get_environment().get_template(template).render(values, version=__version__)
    write_atomically(path, page.encode(errors="backslashreplace"))  # file names may be any bytes
