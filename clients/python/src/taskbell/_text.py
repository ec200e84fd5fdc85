"""Reads and checks text as the server does."""

import re

INVISIBLE = "\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
# Unicode's White_Space. `str.strip` would also remove four control characters.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
LOOK_ALIKES = str.maketrans(
    {
        **dict.fromkeys(INVISIBLE),
        **dict.fromkeys("\xa0\u3000", " "),
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
        **{chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~") + 1)},
        "\u3001": ",",
    }
)
MAX_ID_CHARS = 256
MAX_STEP_NAME_CHARS = 128
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def trim(text: str) -> str:
    return text.strip(SPACES + INVISIBLE)


def to_plain(text: str) -> str:
    """Trims `text`, drops invisible characters, and turns full-width ones into ASCII."""
    return trim(text.translate(LOOK_ALIKES))


def check_text(field: str, text: object, max_chars: int) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{field}: must be a str, not {type(text).__name__}")
    if len(text) > max_chars:
        raise ValueError(f"{field}: is longer than {max_chars} characters")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(f"{field}: has a lone surrogate, which UTF-8 cannot hold")
    # A driver may bind a subclass, such as an enum's member, as its `str()`.
    return str.__str__(text)


def check_column(field: str, text: object, max_chars: int) -> str:
    """Checks text that is stored as it is, and not in JSON."""
    checked = check_text(field, text, max_chars)
    if "\0" in checked:
        raise ValueError(f"{field}: {checked!r} holds a NUL, which PostgreSQL cannot store")
    return checked


def check_name(field: str, text: object, max_chars: int) -> str | None:
    """Returns a type, mutex or canary version trimmed, or None if it is blank."""
    if text is None:
        return None
    name = check_text(field, trim(text) if isinstance(text, str) else text, max_chars)
    if CONTROL.search(name):
        raise ValueError(f"{field}: {name!r} holds a control character")
    return name or None


def check_step_name(text: object) -> str:
    """Checks the name of a step, a delay or a signal, which is compared exactly."""
    name = check_text("name", text, MAX_STEP_NAME_CHARS)
    if not name or name[0] in SPACES or name[-1] in SPACES:
        raise ValueError(f"name: {name!r} must not be empty, nor start or end with white space")
    if CONTROL.search(name):
        raise ValueError(f"name: {name!r} holds a control character")
    return name


def check_id(id: object, field: str = "id") -> str:
    text = check_column(field, id, MAX_ID_CHARS)
    if not text.strip(SPACES):
        raise ValueError(f"{field}: must be 1 to {MAX_ID_CHARS} characters, and not blank")
    # MySQL ignores trailing spaces, and so would act on another task.
    if text.endswith(" "):
        raise ValueError(f"{field}: {text!r} must not end in a space")
    return text
