"""Expands the placeholders for values that a task's data could not hold."""

import json
from typing import Any


def expand(value: Any) -> Any:
    match value:
        case "$nan":
            return float("nan")
        case "$surrogate":
            return "half of a pair: \ud83d"
        case {"$text": [text, count]}:
            return text * count
        case {"$list": [item, count]}:
            return [expand(item)] * count
        case {"$nested": depth}:
            return json.loads("[" * depth + "]" * depth)
        case dict():
            return {key: expand(member) for key, member in value.items()}
        case list():
            return [expand(member) for member in value]
    return value
