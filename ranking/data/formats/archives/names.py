"""The name by which a member is addressed."""

import posixpath


def member_name(stored: str) -> str:
    """Always within the archive: without `./`, `../`, a leading slash or Windows's backslashes."""
    return posixpath.normpath("/" + stored.replace("\\", "/")).lstrip("/")
