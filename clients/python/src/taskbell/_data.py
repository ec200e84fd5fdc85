"""Converts a task's data, a result, a checkpoint or a step's value to JSON and back."""

import dataclasses
import itertools
import json
import re
import types
import typing
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

MAX_JSON_BYTES = 65_535
MAX_JSON_DEPTH = 100
STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


def dumps(value: object) -> str:
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify
    )


def to_json(field: str, value: object, max_bytes: int = MAX_JSON_BYTES) -> str:
    """Returns JSON that fits a column, or raises an error that names `field`."""
    too_deep = f"{field}: is nested deeper than {MAX_JSON_DEPTH} levels"
    try:
        text = dumps(value)
        size = len(text.encode())
    except RecursionError:
        raise ValueError(too_deep) from None
    except UnicodeEncodeError:
        raise ValueError(f"{field}: has a lone surrogate, which UTF-8 cannot hold") from None
    except (TypeError, ValueError) as error:
        raise type(error)(f"{field}: {error}") from None
    if size > max_bytes:
        raise ValueError(f"{field}: is larger than {max_bytes} bytes")
    if text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return text
    brackets = re.findall(r"[\[\]{}]", STRING.sub("", text))
    depths = itertools.accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
    if max(depths, default=0) > MAX_JSON_DEPTH:
        raise ValueError(too_deep)
    return text


def _simplify(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError(f"the datetime {value} has no time zone")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    raise TypeError(f"{type(value).__name__} is neither a JSON value nor a dataclass")


def parse_time(text: str) -> datetime:
    # Before Python 3.11, `fromisoformat` reads neither `Z` nor a fraction such as `.25`.
    fraction = ".%f" if "." in text else ""
    in_microseconds = re.sub(r"(\.[0-9]{6})[0-9]+", r"\1", text)
    return datetime.strptime(in_microseconds, f"%Y-%m-%dT%H:%M:%S{fraction}%z")


def convert(value: Any, kind: Any, path: str) -> Any:
    """Builds a `kind` from decoded JSON. Unknown keys are ignored, as a newer release of the app
    may have added them.
    """
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any or kind is object:
        return value
    if hasattr(kind, "__supertype__"):
        return convert(value, kind.__supertype__, path)
    if origin in (typing.Union, types.UnionType):
        return _convert_union(value, arguments, path)
    if origin is typing.Literal and value in arguments:
        return value
    if isinstance(origin, type) and dataclasses.is_dataclass(origin) and isinstance(value, dict):
        return _convert_dataclass(value, origin, path)
    if origin in (list, tuple) and isinstance(value, list):
        is_fixed = origin is tuple and arguments and ... not in arguments
        kinds = arguments if is_fixed else (arguments[:1] or (Any,)) * len(value)
        if len(kinds) == len(value):
            return origin(convert(item, kinds[i], f"{path}[{i}]") for i, item in enumerate(value))
    elif origin is dict and isinstance(value, dict):
        keys, values = arguments or (Any, Any)
        return {
            int(key) if keys is int else convert(key, keys, path): convert(item, values, path)
            for key, item in value.items()
        }
    elif type(value) is kind:
        return value
    else:
        try:
            return _convert_scalar(value, kind)
        except (ArithmeticError, TypeError, ValueError):
            pass
    raise ValueError(f"{path}: cannot read this {type(value).__name__} as {kind}")


def _convert_union(value: Any, kinds: tuple[Any, ...], path: str) -> Any:
    if type(value) in kinds:
        return value
    errors = []
    for kind in kinds:
        try:
            return convert(value, kind, path)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _convert_dataclass(value: dict[str, Any], kind: Any, path: str) -> Any:
    hints, given = typing.get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        if field.init and field.name in value:
            at = f"{path}.{field.name}"
            given[field.name] = convert(value[field.name], hints[field.name], at)
    try:
        return kind(**given)
    except TypeError as error:
        raise ValueError(f"{path}: {error}") from None


def _convert_scalar(value: Any, kind: Any) -> Any:
    if kind is float and type(value) is int:
        return float(value)
    if kind in (Decimal, UUID):
        return kind(str(value))
    if kind is datetime:
        return parse_time(value)
    if kind is date:
        return date.fromisoformat(value)
    if issubclass(kind, Enum):
        return kind(value)
    raise TypeError(kind)
