"""Archives, written by the standard library from a dict of names and bytes."""

import io
import tarfile
import zipfile

ZIP_METHODS = {
    "zip": zipfile.ZIP_DEFLATED,
    "stored zip": zipfile.ZIP_STORED,
    "bzip2 zip": zipfile.ZIP_BZIP2,
}
TAR_MODES = {"tar": "w", "tar.gz": "w:gz", "tar.xz": "w:xz"}
KINDS = [*ZIP_METHODS, *TAR_MODES]


def write_archive(path, members, kind="zip"):
    if kind in ZIP_METHODS:
        with zipfile.ZipFile(path, "w", ZIP_METHODS[kind], compresslevel=1) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    speed = {"tar.gz": {"compresslevel": 1}, "tar.xz": {"preset": 0}}.get(kind, {})
    with tarfile.open(path, TAR_MODES[kind], **speed) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
