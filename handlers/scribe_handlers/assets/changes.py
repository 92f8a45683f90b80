"""The files that differ between two commits, and what kind each is."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scribe_handlers.storage import LocalRepository, MissingObjects

DECODABLE = (
    "apng avif bmp dds gif icns ico jfif jp2 jpe jpeg jpg pbm pcx pgm png ppm psd qoi tga tif tiff"
    " webp"
)
_EXTENSIONS = {
    "image": f"{DECODABLE} exr hdr heic heif jxl ktx ktx2 svg xcf",
    "audio": "aac aif aiff flac m4a mid midi mp3 oga ogg opus wav wma",
    "video": "avi m4v mkv mov mp4 mpeg mpg ogv webm wmv",
    "model": "3ds abc blend dae fbx glb gltf obj ply stl usd usda usdc usdz",
    "font": "otf ttc ttf woff woff2",
    "document": "doc docx epub odp ods odt pdf ppt pptx rtf xls xlsx",
    "archive": "7z bz2 gz jar rar tar tgz xz zip zst",
    "text": "c cc cfg cpp cs css csv glsl go h hlsl hpp html ini java js json jsx kt lua md php py"
    " rb rs rst sh sql swift toml ts tsv tsx txt xml yaml yml",
}
_BY_EXTENSION = {name: kind for kind, names in _EXTENSIONS.items() for name in names.split()}
_BY_MODE = {"120000": "symlink", "160000": "submodule"}
KINDS = (*_EXTENSIONS, *_BY_MODE.values(), "other")

_ENTRY = re.compile(rb":\d+ (\d+) \w+ (\w+) \w+\0([^\0]+)\0")


class Change(NamedTuple):
    """What a path holds in the newer commit."""

    raw_path: bytes
    mode: str
    oid: str

    @property
    def deleted(self) -> bool:
        return self.mode == "000000"

    @property
    def path(self) -> str:
        return self.raw_path.decode(errors="backslashreplace")

    @property
    def extension(self) -> str:
        _, _, name = self.path.rpartition("/")
        _, dot, extension = name.rpartition(".")
        return extension.lower() if dot else ""

    @property
    def kind(self) -> str:
        return _BY_MODE.get(self.mode) or _BY_EXTENSION.get(self.extension, "other")


class Difference:
    """The same two commits always give the same order, so a position in it can be stored."""

    def __init__(self, output: bytes) -> None:
        self._output = output

    def __len__(self) -> int:
        return self._output.count(b"\0") // 2

    def after(self, position: int) -> Iterator[tuple[int, Change]]:
        for number, entry in enumerate(_ENTRY.finditer(self._output), 1):
            if number > position:
                mode, oid, path = entry.groups()
                yield number, Change(path, mode.decode(), oid.decode())


async def difference(local: LocalRepository, base: str | None, target: str) -> Difference:
    """With no `base`, every file of `target`. The two need share no history."""
    empty_tree = hashlib.new("sha1" if len(target) == 40 else "sha256", b"tree 0\0").hexdigest()
    options = ("-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
    result = await local.git("diff-tree", *options, base or empty_tree, target)
    return Difference(result.stdout)


async def sizes(local: LocalRepository, repo: str, changes: Sequence[Change]) -> dict[str, int]:
    """Each blob's size, by its object ID."""
    blobs = [change for change in changes if not change.deleted and change.kind != "submodule"]
    oids = list({blob.oid for blob in blobs})
    if not oids:
        return {}
    request = "".join(f"{oid}\n" for oid in oids).encode()
    result = await local.git("cat-file", "--batch-check=%(objectsize)", stdin=request)
    if b"missing" in result.stdout:
        raise MissingObjects(repo)
    return dict(zip(oids, map(int, result.stdout.split()), strict=True))
