"""What machine files and scenario files share: TOML, a format version, and spelling help."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dapsim.errors import InputError

FORMAT = 1
MAX_BYTES = 1 << 20


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """A complaint about `word` that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return f"unknown {what} {word!r}: {advice}"


def read_settings(path: Path) -> dict[str, Any]:
    """The keys of a TOML file, less `format`, which must be a version that this release reads."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes: give a TOML file of settings")
        settings = tomllib.loads(raw.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it with the UTF-8 encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. "
            'Write one key = value a line, with "straight quotes" around text and 0.5 for a half'
        ) from None
    version = settings.pop("format", FORMAT)
    if version != FORMAT:
        raise InputError(
            f"{path} has format = {version!r}, and this release reads format = {FORMAT}: "
            "correct it, or upgrade dapsim"
        )
    return settings
