"""Finds secrets among variables, and masks them in text. Imported by every pytest run: keep it light."""

from __future__ import annotations

import base64
import functools
import itertools
import json
import os
import re
import shlex
import urllib.parse
from collections.abc import Callable, Iterator, Mapping

MASK = "***"
SHORTEST_SECRET = 6  # characters; anything shorter turns up in ordinary text
SHORTEST_PIECE = 12  # of a secret's start or end, wherever it stands
SHORTEST_CUT_PIECE = 4  # the same, where a text was cut
SHORTEST_CUT_LINE = 150  # no message cuts a line shorter without an ellipsis

SECRET_NAME = re.compile(r"PASS(WOR)?D|PASSPHRASE|SECRET|CREDENTIAL|TOKEN(?![A-Z])|(API|ACCESS|PRIVATE)_?KEY")
# These also name ordinary settings, such as SORT_KEY.
DOUBTFUL_NAME = re.compile(
    r"(?<![A-Z])(KEYS?|PASS|PWD?|PAT|JWT|O?AUTH|AUTHORIZATION|CREDS|COOKIE|WEBHOOK|LICEN[CS]E|SIG)(?![A-Z])"
)
PUBLIC_NAME = re.compile(
    r"(^|_)(BRANCH|REF|TAG|SLUG|SHA|COMMIT|TITLE|(USER)?NAME|USER|FILE|PATH|DIR|SOCK|TYPE|SIZE|LENGTH)$"
)
SWITCH = re.compile(r"(?i)enabled|disabled|default|required|optional")
LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")
TOKEN = re.compile(r"[\w+/=.~-]{20,}")
ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=(?=['\"]?([^\s&;'\"]+))")
# A user without a password is a token if it is long: "git" is none.
URL_CREDENTIAL = re.compile(r"://(?:[^\s/:@]*:([^\s/]+)|([\w%.~-]{16,}))@")
ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: text.replace("'", "'\\''"),  # bash -x
    lambda text: text.replace("'", "'\"'\"'"),  # shlex
    lambda text: re.sub(r"[^\w@%+=:./-]", r"\\\g<0>", text),  # printf %q
    lambda text: repr(text)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: urllib.parse.quote(os.fsencode(text), safe=""),
    lambda text: " ".join(text.split()),  # the label of a long input
)

_remembered: dict[str, str] = {}  # each form of a secret, with its variable's name
_commands: set[str] = set()


def _is_word(text: str) -> bool:
    return text.isdigit() or (text.isalpha() and (text.islower() or text.isupper() or text.istitle()))


def _looks_random(text: str) -> bool:
    """Says whether a word looks like a token.

    A commit's hash has one case only, and a name has no such long run."""
    kinds = (str.islower, str.isupper, str.isdigit)
    return any(all(any(map(kind, run)) for kind in kinds) for run in LONG_RUN.findall(text))


def _is_secret(name: str, value: str, public: frozenset[str]) -> bool:
    name = name.upper().replace("-", "_")
    if PUBLIC_NAME.search(name) or SWITCH.fullmatch(value) or os.path.exists(value):
        return False
    if SECRET_NAME.search(name):
        return True
    if value in public or _is_word(value):
        return False
    is_token = TOKEN.fullmatch(value) and _looks_random(value) and not value.startswith("/")
    return bool(is_token or DOUBTFUL_NAME.search(name))


def _secrets_in(name: str, value: str, public: frozenset[str]) -> Iterator[str]:
    if _is_secret(name, value, public):
        yield from map(str.strip, value.splitlines())  # messages take a key of many lines apart
        yield from filter(_looks_random, TOKEN.findall(value))  # as in "Bearer ..." or JSON
    for password, user in URL_CREDENTIAL.findall(value):
        yield from (password or user, urllib.parse.unquote(password or user))
    for key, assigned in ASSIGNMENT.findall(value):
        if not name.endswith(("MESSAGE", "DESCRIPTION", "TITLE")) and _is_secret(key, assigned, public):
            yield assigned


def _forms(secret: str) -> set[str]:
    """Returns the ways in which shells, programs and our own messages print it."""
    forms = {secret}
    for _ in range(2):  # a command inside a command is quoted twice
        forms |= {escape(form) for form in forms for escape in ESCAPES}
    data = os.fsencode(secret)
    for skipped in range(3):  # in HTTP's basic authentication, a user's name of any length comes first
        whole_groups = data[skipped : len(data) - (len(data) - skipped) % 3]
        forms.add(base64.b64encode(whole_groups).decode())
    return {form for form in forms if len(form) >= SHORTEST_SECRET}


@functools.lru_cache(maxsize=8)
def _find(variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    public = frozenset(value for name, value in variables if PUBLIC_NAME.search(name))
    return {
        form: name
        for name, value in sorted(variables, reverse=True)
        for secret in _secrets_in(name, value, public)
        if len(secret) >= SHORTEST_SECRET
        for form in _forms(secret)
    }


def remember_secrets(variables: Mapping[str, str]) -> None:
    """Keeps masking the secrets among these, which the environment may lack when a report is written."""
    _remembered.update(_find(tuple(variables.items())))


def remember_command(name: str, line: str) -> None:
    """Masks a line for the shell wherever it is quoted, since any variable may have been expanded in it."""
    remember_secrets({name: line})
    if (quoted := shlex.quote(line)) != line:
        _commands.add(quoted)


def _occurrences(text: str, piece: str) -> Iterator[int]:
    start = text.find(piece)
    while start >= 0:
        yield start
        start = text.find(piece, start + 1)


def _shared_length(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, first, second)))


def _is_cut_at(text: str, stop: int) -> bool:
    if text.startswith(("...", " [...]"), stop):
        return True
    ends_line = text[stop : stop + 1] in ("", "\n")
    return ends_line and stop - text.rfind("\n", 0, stop) > SHORTEST_CUT_LINE


def _spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Yields where the secret stands in the text, whole or without one of its ends."""
    if _is_word(secret) and len(secret) < SHORTEST_PIECE:  # the password "postgres" is not in test_postgres
        yield from (found.span() for found in re.finditer(rf"\b{secret}\b", text))
        return
    enough = min(len(secret), SHORTEST_PIECE)
    for start in _occurrences(text, secret[:SHORTEST_CUT_PIECE]):
        stop = start + _shared_length(secret, text[start : start + len(secret)])
        if stop - start >= enough or _is_cut_at(text, stop):
            yield start, stop
    for last in _occurrences(text, secret[-SHORTEST_CUT_PIECE:]):
        stop = last + SHORTEST_CUT_PIECE
        start = stop - _shared_length(secret[::-1], text[max(stop - len(secret), 0) : stop][::-1])
        if stop - start >= enough or text.endswith(("...", "[...] "), 0, start):
            yield stop - len(text[start:stop].lstrip()), stop


def _without_credential(url: re.Match[str]) -> str:
    if (url[1] or "").startswith(MASK):
        return url[0]
    return f"{url[0][: url.start(1 if url[1] else 2) - url.start()]}{MASK}@"


def masker() -> Callable[[str], str]:
    """Returns `masked` for many texts. A mask names its variable, so that inputs which hold different
    secrets stay apart, and records stay comparable when a secret is renewed."""
    secrets = _remembered | _find(tuple(os.environ.items()))

    @functools.cache
    def mask(text: str) -> str:
        for command in _commands:
            text = text.replace(command, f"'{MASK}'")
        found = [(*span, name) for secret, name in secrets.items() for span in _spans(text, secret)]
        parts, done = [], 0
        for start, stop, name in sorted(found, key=lambda span: (span[0], -span[1], span[2])):
            if start >= done:
                parts += [text[done:start], MASK, name, MASK]
            done = max(done, stop)
        return URL_CREDENTIAL.sub(_without_credential, "".join([*parts, text[done:]]))

    return mask


def masked(text: str) -> str:
    return masker()(text)
