"""Find the secrets in the environment, and put a mark in the place of each. Imports no numpy."""

import itertools
import json
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar, cast
from urllib.parse import quote, unquote

from .caches import cached

Text = TypeVar("Text", str, bytes)
Plain = TypeVar("Plain")

SHORTEST = 8
_MARKED_NAME = re.compile(r"API|TOKEN|KEY|SECRET|PASS|SIGNATURE|CREDENTIAL|AUTH(?!OR|_SOCK)|_PWD$|_PAT$", re.IGNORECASE)
# A password may hold a bare "@" or "/", and one variable may hold several URLs. Digits before a "/" are a port.
_URL_PASSWORD = re.compile(r"://[^\s/:]*:(?!\d+/)((?:(?!://)\S)+)@")
_URL_TOKEN = re.compile(r"https?://([^\s/:@]+)@")
_HTML_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;"}
)  # As our pages have them.

# The values that each variable has had when we were asked to remember the environment.
_remembered: dict[str, set[str]] = {}


class Secret(NamedTuple):
    text: str
    variable: str
    mark: str


def remember_environment() -> None:
    """Call this before the user's code runs, since a secret stays one when its variable is removed."""
    for name, value in os.environ.items():
        _remembered.setdefault(name, set()).add(value)


def is_a_variable(name: str) -> bool:
    return name in _remembered or (name.isprintable() and name in os.environ)


def is_in_environment(name: str | bytes, value: object) -> bool:
    name, value = os.fsdecode(name), os.fsdecode(value) if isinstance(value, bytes) else value
    return isinstance(value, str) and (value in _remembered.get(name, ()) or os.environ.get(name) == value)


def _variables() -> Iterator[tuple[str, str]]:
    yield from os.environ.items()
    yield from ((name, value) for name, values in _remembered.items() for value in values)


def _texts_in(name: str, value: str) -> list[str]:
    found = [value.strip()] if _MARKED_NAME.search(name) and len(value) >= SHORTEST else []
    found += [token for token in _URL_TOKEN.findall(value) if len(token) >= SHORTEST]
    for match in _URL_PASSWORD.finditer(value):
        found += [match[1]] if len(match[1]) >= SHORTEST else [match[1], match[0]]
    return found


def _spellings(text: str) -> tuple[str, ...]:
    """Up to ten. The position of each is part of its mark in a bundle, so a new one goes last."""
    return (
        text,
        unquote(text),
        quote(text, safe="", errors="surrogateescape"),
        repr(text)[1:-1],
        text.translate(_HTML_ESCAPES),
        text.encode("unicode_escape").decode(),  # As pytest writes it in a test's id.
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(_encoded(text))[2:-1],
    )


@cached(maxsize=4096)  # Every check asks, and the environment seldom changes.
def _secrets_of(name: str, value: str) -> tuple[Secret, ...]:
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)  # A mark is a Python name, so that source code still compiles.
    return tuple(
        Secret(spelling, name, f"__HIDDEN_{stem}_{number}__" if number else f"__HIDDEN_{stem}__")
        for position, text in enumerate(_texts_in(name, value))
        for number, spelling in enumerate(_spellings(text), 10 * position)
        if spelling
    )


def secrets_in(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    return itertools.chain.from_iterable(itertools.starmap(_secrets_of, variables))


class Replacer:
    """Replaces texts of 8 characters or more in one pass, the longest first."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = replacements
        long_ones = sorted((text for text in replacements if len(text) >= SHORTEST), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, long_ones)) or "(?!)")
        self._bytes = [_encoded(text) for text in long_ones]
        self.found: set[str] = set()

    def _replacement(self, text: str) -> str:
        self.found.add(text)
        return self._replacements[text]

    def __bool__(self) -> bool:
        return bool(self._replacements)

    def __call__(self, text: Text) -> Text:
        if isinstance(text, str):
            return self._pattern.sub(lambda match: self._replacement(match[0]), text)
        if not any(each in text for each in self._bytes):
            return text
        return _encoded(self(text.decode(errors="surrogateescape")))

    def in_value(self, text: Text) -> Text:
        """A value of the user's may also be a short password. In other text, that is more likely a word."""
        return self._replacement(text) if isinstance(text, str) and text in self._replacements else self(text)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Secrets:
    """The secrets of the environment as it is now, and as it was remembered."""

    def __init__(self, variables: Iterable[tuple[str, str]] | None = None) -> None:
        self._by_text: dict[str, Secret] = {}
        for secret in secrets_in(dict.fromkeys(_variables()) if variables is None else variables):
            self._by_text.setdefault(secret.text, secret)
        # A mark stands for itself, so that hiding twice changes nothing even if a secret is part of a mark.
        marks = {secret.mark: secret.mark for secret in self._by_text.values()}
        self.hide = Replacer({**{text: secret.mark for text, secret in self._by_text.items()}, **marks})

    def hide_in(self, value: Plain, keeping: Container[str] = ()) -> Plain:
        """Hide them in the strings of a JSON value. Its keys stay, and so do the entries named in ``keeping``."""
        hidden: object = value
        if not (value and self.hide):
            return value
        if isinstance(value, str):
            hidden = self.hide(value)
        elif isinstance(value, dict):
            hidden = {key: each if key in keeping else self.hide_in(each) for key, each in value.items()}
        elif isinstance(value, list | tuple):
            make = list if isinstance(value, list) else getattr(value, "_make", tuple)  # A named tuple stays one.
            hidden = make(map(self.hide_in, value))
        return cast(Plain, hidden)

    def marks_used(self) -> dict[str, str]:
        """The variable behind each mark that has been put in so far."""
        used = (self._by_text[text] for text in self.hide.found if text in self._by_text)
        return dict(sorted((secret.mark, secret.variable) for secret in used))

    def as_bytes(self) -> dict[bytes, str]:
        """Each secret as a file would hold it, with its variable. numpy keeps its strings in UTF-32."""
        return {
            encoded: secret.variable
            for text, secret in self._by_text.items()
            if len(text) >= SHORTEST and text not in secret.mark
            for encoded in (_encoded(text), text.encode("utf-32-le", "surrogatepass"))
        }


def without_secrets(text: str) -> str:
    return Secrets().hide(text)
