"""Keeps the credentials that a URI may hold out of messages and files."""

import re

# A path may hold spaces, so options are looked for beyond them.
_URI = re.compile(r"""\w://[^\s'"]+( [^'"\n?:]*\?\w+=[^\s'"]*)?""")
_PASSWORD = re.compile(r"://[^/:@]*:[^@?]*@")
_SECRET_OPTION = re.compile(
    r"(?<=[?&])(\w*(secret|token|password|key)\w*|sig)=[^&]*&?", re.IGNORECASE
)


def redacted(text: str) -> str:
    def clean(uri: re.Match[str]) -> str:
        kept, removed = _SECRET_OPTION.subn("", _PASSWORD.sub("://", uri[0]))
        return kept.rstrip("?&") if removed else kept

    return _URI.sub(clean, text)
