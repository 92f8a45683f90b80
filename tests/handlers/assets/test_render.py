"""Images as people save them."""

import io

import pytest
from PIL import Image, ImageCms

from scribe_handlers.assets.changes import DECODABLE
from scribe_handlers.assets.render import render
from tests.support.site import picture


def thumbnail(content, max_pixels=10**8):
    made = Image.open(io.BytesIO(render(content, max_pixels)))
    assert made.format == "WEBP"
    return made


def saved(image, format, **options):
    output = io.BytesIO()
    image.save(output, format, **options)
    return output.getvalue()


def near(*colour):
    return pytest.approx(colour, abs=12)


@pytest.mark.parametrize("extension", sorted(set(DECODABLE.split()) - {"psd", "icns"}))
def test_every_extension_that_is_attempted_can_be_decoded(extension):
    format = Image.registered_extensions()[f".{extension}"]
    made = thumbnail(picture("blue", (64, 64), format)).convert("RGB")
    assert (made.size, made.getpixel((9, 9))) == ((64, 64), near(0, 0, 255))


@pytest.mark.parametrize(
    ("size", "expected"), [((2000, 1000), (256, 128)), ((9, 5), (9, 5)), ((1, 9000), (1, 256))]
)
def test_a_thumbnail_keeps_its_shape_and_is_never_enlarged(size, expected):
    assert thumbnail(picture(size=size, format="JPEG")).size == expected


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_rotated_photograph_comes_out_upright_without_its_metadata(format):
    sideways = Image.new("RGB", (600, 300), "blue")
    sideways.paste("red", (0, 0, 300, 300))
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "A camera"
    made = thumbnail(saved(sideways, format, exif=exif))
    assert made.size == (128, 256)
    assert (made.getpixel((64, 20)), made.getpixel((64, 230))) == (near(255, 0, 0), near(0, 0, 255))
    assert not made.getexif()


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "TIFF", (255, 0, 0)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("L", 100, "JPEG", (100, 100, 100)),
        ("LA", (100, 255), "PNG", (100, 100, 100)),
        ("I;16", 32768, "PNG", (128, 128, 128)),
        ("I;16B", 16384, "TIFF", (64, 64, 64)),
        ("I", 32768, "TIFF", (128, 128, 128)),
        ("F", 0.5, "TIFF", (128, 128, 128)),
        ("LAB", (255, 128, 128), "TIFF", (255, 255, 255)),
    ],
)
def test_colours_survive_every_mode(mode, colour, format, expected):
    made = thumbnail(picture(colour, (300, 300), format, mode))
    assert made.convert("RGB").getpixel((5, 5)) == near(*expected)


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_palette_keeps_its_transparency(format):
    image = Image.new("P", (512, 512), 0)
    image.putpalette([0, 0, 0, 0, 255, 0])
    image.paste(1, (256, 0, 512, 512))
    made = thumbnail(saved(image, format, transparency=0))
    assert (made.getpixel((9, 9))[3], made.getpixel((200, 9))) == (0, near(0, 255, 0, 255))


def test_an_animation_shows_its_first_frame():
    later = [Image.new("RGB", (40, 20), "blue")]
    made = thumbnail(picture("red", format="GIF", save_all=True, append_images=later))
    assert (made.n_frames, made.getpixel((1, 1))) == (1, near(255, 0, 0))


def test_a_colour_profile_is_applied_and_a_broken_one_is_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert thumbnail(picture("red", icc_profile=swapped)).getpixel((1, 1)) == near(0, 0, 255)
    broken = picture("red", format="JPEG", icc_profile=b"junk", exif=b"Exif\0\0junk")
    assert thumbnail(broken).getpixel((1, 1)) == near(255, 0, 0)


@pytest.fixture(autouse=True)
def _restore_pillows_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)


@pytest.mark.parametrize(
    ("mode", "low", "high"),
    [("F", 0, 1.5), ("F", 0, 300), ("F", 0, 0.01), ("F", -5, -1), ("F", -1, 1), ("I", 0, 1000)],
)
def test_a_ramp_over_any_range_is_visible(mode, low, high):
    ramp = Image.new("F", (100, 16))
    ramp.putdata([low + (high - low) * x / 99 for x in range(100)] * 16)
    if mode == "F":
        for x, no_data in enumerate((float("nan"), float("inf"), -3.4e38)):
            ramp.putpixel((x, 0), no_data)
    made = thumbnail(saved(ramp.convert(mode), "TIFF")).convert("L")
    dark, middle, light = (made.getpixel((x, 12)) for x in (0, 50, 99))
    assert dark < 15 < 90 < middle < 140 < 190 < light


def test_a_16_bit_grey_png_keeps_its_transparency():
    image = Image.new("I;16", (64, 64), 40_000)
    image.paste(Image.new("I;16", (32, 64), 40_001), (32, 0))
    made = thumbnail(saved(image, "PNG", transparency=40_000))
    assert (made.getpixel((9, 9))[3], made.getpixel((50, 9))) == (0, near(156, 156, 156, 255))
