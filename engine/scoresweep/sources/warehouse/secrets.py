"""Keeps passwords, tokens and signatures out of anything that is shown or saved."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from scoresweep.options import Options

HIDDEN = "***"

# A password may hold any character, so it runs to the last "@" before the next address. It may
# hold spaces too, unless what follows the colon is a port. Hiding too much is the lesser harm.
_PASSWORD = re.compile(
    r"(?<=://)[^\s:/\[]{0,256}:"
    r"(?P<secret>\*\*\*|(?:(?!\d+(?:[/?\s]|$))(?:(?!://).){0,1024})?\S{0,4096})@"
)
_TOKEN_AS_USER = re.compile(r"https?://(?P<secret>[^\s:/@]+)@", re.IGNORECASE)
_SECRET_NAME = (
    r"(?:password|passwd|pwd|passphrase|passcode|secret|token|signature|credentials?|\bsig"
    r"|(?:access|account|api|private|secret|sas)[_.-]?key(?:[_.-]?id)?)"
)
_SETTING = re.compile(
    rf"""{_SECRET_NAME}(?:\s?=\s?|["']\s?:\s?)"""
    r"""(?P<secret>\*\*\*(?=[,}])|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s&]+(?:&[^\s&=]*(?![^\s&]))*)""",
    re.IGNORECASE,
)
_HEADER = re.compile(r"authorization\W{1,4}(?:bearer|basic) (?P<secret>[^\s'\"]+)", re.IGNORECASE)
_PATTERNS = (_PASSWORD, _TOKEN_AS_USER, _SETTING, _HEADER)

# Any other storage option is taken for a secret.
_HARMLESS_OPTION = re.compile(
    r"region|endpoint|allow|timeout|retr|skip|anon|virtual|(?<![a-z])use_", re.I
)
_LEAST_DISTINCTIVE = 12  # a shorter secret is hidden only as a whole word


def redact(text: str, options: Options | None = None, *, addresses: Iterable[str] = ()) -> str:
    """`text` without credentials, those of `options` and `addresses` wherever they appear.

    >>> redact("postgresql://ada:p@ss/word@db.example/scores?sslmode=require")
    'postgresql://ada:***@db.example/scores?sslmode=require'
    """
    for pattern in _PATTERNS:
        text = pattern.sub(_hide, text)
    for secret in sorted(set(_spellings(options, addresses)), key=len, reverse=True):
        edge = "" if len(secret) >= _LEAST_DISTINCTIVE else "[A-Za-z0-9]"
        literal = re.escape(secret)
        text = re.sub(f"(?<!{edge}){literal}(?!{edge})" if edge else literal, HIDDEN, text)
    return text


def _hide(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]


def _spellings(options: Options | None, addresses: Iterable[str]) -> Iterator[str]:
    """Each known secret as typed, and as a client may have encoded or decoded it."""
    settings = (options and options.storage_options) or {}
    secrets = [str(value) for name, value in settings.items() if not _HARMLESS_OPTION.search(name)]
    for address in addresses:
        secrets += [m["secret"] for pattern in _PATTERNS for m in pattern.finditer(address)]
    for secret in filter(None, secrets):
        yield from (secret, unquote(secret), quote(secret, safe=""), repr(secret)[1:-1])
