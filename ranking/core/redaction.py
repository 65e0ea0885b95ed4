"""Keeps the credentials that a URI or a variable may hold out of messages and files."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

# A path may hold spaces, so options are looked for beyond them.
_URI = re.compile(r"""\w://[^\s'"]+( [^'"\n?:]*\?\w+=[^\s'"]*)?""")
_PASSWORD = re.compile(r"://([^/?:]*:[^/?]*|[^/:@]*:[^@?]*)@")  # it may hold a "@" or a "/"
_SECRET_OPTION = re.compile(
    r"(?<=[?&])(\w*(secret|token|password|key)\w*|sig)=[^&]*&?", re.IGNORECASE
)
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|KEY", re.IGNORECASE)
_AUTHORIZATION = re.compile(r"\b(Basic|Bearer) [\w.~+/=-]+")
_SHORTEST_SECRET = 4  # below it, a value is a switch such as 1


def redacted(text: str) -> str:
    def clean(uri: re.Match[str]) -> str:
        kept, removed = _SECRET_OPTION.subn("", _PASSWORD.sub("://", uri[0]))
        return kept.rstrip("?&") if removed else kept

    return _URI.sub(clean, text)


def without_credentials(text: str, variables: Mapping[str, str]) -> str:
    """For a library's or a server's words, which may quote a credential in any form."""
    secrets = {value.strip() for name, value in variables.items() if _SECRET_VARIABLE.search(name)}
    for value in variables.values():
        if login := re.match(r"[\w+]+://(.*)@", value):
            secrets.update(login[1].split(":", 1), unquote(login[1]).split(":", 1))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return redacted(_AUTHORIZATION.sub(r"\1 ***", text))
