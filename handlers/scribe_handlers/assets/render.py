"""The decoder's process, run as a script: images in, thumbnails out. Only this imports Pillow.

Every frame is a four-byte length and that many bytes. The first one out is empty, and says that
the process is ready. Each later one is `+` and a WebP image, or `-` and why there is none.
"""

import io
import os
import resource
import sys
from contextlib import suppress

from PIL import Image, ImageCms, ImageOps

SIDE = 256
# Formats are told by content. Of those left out, EPS would start Ghostscript.
_FORMATS = "PNG JPEG GIF WEBP AVIF BMP TIFF ICO ICNS JPEG2000 PSD DDS QOI PPM PCX TGA"

Image.init()  # Now, so that loading the plugins is not charged to the first file's time.


def render(content: bytes, max_pixels: int) -> bytes:
    Image.MAX_IMAGE_PIXELS = (max_pixels + 1) // 2  # Pillow refuses at twice this, frames too.
    formats = [name for name in _FORMATS.split() if name in Image.OPEN]
    with Image.open(io.BytesIO(content), formats=formats) as opened:
        opened.draft(None, (2 * SIDE, 2 * SIDE))
        opened.load()
        with suppress(Exception):  # Damaged metadata doesn't spoil a picture.
            ImageOps.exif_transpose(opened, in_place=True)
        image = _scalable(opened)
        image.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS)
        image = _in_srgb(image, opened.info.get("icc_profile"))
    image.info.clear()  # A photograph's metadata can say where it was taken.
    output = io.BytesIO()
    image.save(output, "WEBP", quality=80)
    return output.getvalue()


def _scalable(image: Image.Image) -> Image.Image:
    """Convert to eight bits a channel and no palette."""
    if image.mode.startswith(("I", "F")):
        # A plain conversion would clip everything above 255 to white.
        deep, peak = image.convert("F"), 65535.0
        if not image.mode.startswith("I;16"):
            highest = deep.getextrema()[1]
            assert isinstance(highest, float)
            peak = next((top for top in (1.0, 255.0, 65535.0) if highest <= top), highest)
        return deep.point(lambda value: value * (255 / peak)).convert("L")
    if image.has_transparency_data:
        return image if image.mode == "RGBA" else image.convert("RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = "RGBA" if image.mode == "RGBA" else "RGB"
    if profile:
        with suppress(ImageCms.PyCMSError):
            source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, source, srgb, outputMode=mode) or image
    return image.convert(mode)


def _answer(content: bytes, max_pixels: int) -> bytes:
    if content.startswith(b"version https://git-lfs."):
        return b"-lfs_pointer"
    try:
        return b"+" + render(content, max_pixels)
    except Image.DecompressionBombError:
        return b"-too_many_pixels"
    except MemoryError:
        return b"-out_of_memory"
    except Exception:  # Decoders raise all sorts for a damaged file.
        return b"-unreadable"


def _serve(max_pixels: int) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a frame.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    memory = (1 << 30) + 16 * max_pixels
    with suppress(ValueError, OSError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    reply = b""
    while True:
        replies.write(len(reply).to_bytes(4) + reply)
        replies.flush()
        if not (header := sys.stdin.buffer.read(4)):
            return
        reply = _answer(sys.stdin.buffer.read(int.from_bytes(header)), max_pixels)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
