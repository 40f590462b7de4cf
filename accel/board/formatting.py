"""The filters and functions that templates use."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from flask import current_app, request, url_for

from accel.base.wording import counted, duration, local_time
from accel.board.uploads import without_folders
from accel.datasets.manifest import DEFAULT, split_dataset_id


def encodable(value: Any) -> Any:
    """Bytes that are not UTF-8 reach Python as lone surrogates, which no page can hold."""
    if type(value) is str and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    return value


def address_with(**changes: Any) -> str:
    """This page's address with some parameters changed. None removes one."""
    merged = {name: value for name, value in (request.args.to_dict() | changes).items() if value is not None}
    return f"?{urlencode(merged)}"


def dataset_url(dataset: str, endpoint: str = "datasets.show", **parameters: Any) -> str:
    job, name = split_dataset_id(dataset)
    return url_for(endpoint, job=job, name=None if name == DEFAULT else name, **parameters)


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s" if seconds < 60 else duration(seconds)


def _shortened(text: Any, length: int = 300) -> str:
    text = str(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _in_project(text: str) -> str:
    """Paths as they are seen from the project's folder, and uploads by their names."""
    return without_folders(text).replace(os.path.join(current_app.config["PROJECT_ROOT"], ""), "")


FILTERS: dict[str, Callable[..., Any]] = {
    "counted": counted,
    "encodable": encodable,
    "in_project": _in_project,
    "is_numeric": lambda column_type: column_type.startswith(("int", "float", "decimal")),
    "local_time": local_time,
    "number": "{:,.0f}".format,
    "seconds": _seconds,
    "shortened": _shortened,
}
GLOBALS: dict[str, Any] = {"address_with": address_with, "dataset_url": dataset_url}
