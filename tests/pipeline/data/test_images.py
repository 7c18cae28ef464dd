import numpy as np
import pytest
from PIL import ExifTags, Image

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.frozen import Port
from opverify.pipeline.data.samples import read_input_data
from opverify.pipeline.spec.data import DataSpec

PIXELS = (np.arange(2 * 5 * 3).reshape(2, 5, 3) * 8).astype(np.uint8)
GREY = PIXELS[..., 0]


def read(path, shape, dtype="float32", **options):
    spec = DataSpec(images={"path": path, "scale": 1, **options})
    return [sample.tensors["x"] for sample in read_input_data(spec, Port("x", "x:0", dtype, shape))]


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.PNG")
    return path


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((1, 2, 5, 3), PIXELS[None]),
        ((-1, -1, -1, -1), PIXELS[None]),
        (None, PIXELS[None]),
        ((2, 5, 3), PIXELS),
        ((-1, 3, 2, 5), PIXELS.transpose(2, 0, 1)[None]),
        ((1, 3, -1, -1), PIXELS.transpose(2, 0, 1)[None]),
    ],
)
def test_the_ports_shape_decides_the_layout(picture, shape, wanted):
    np.testing.assert_array_equal(read(picture, shape)[0], wanted.astype(np.float32), strict=True)


def test_mean_and_scale_apply_to_the_channels_in_the_order_fed(picture):
    (values,) = read(picture, (2, 5, 3), channels="bgr", mean=[1, 2, 3], scale=0.5)
    assert values[0, 0].tolist() == [7.5, 3, -1.5]


def test_a_picture_is_resized(tmp_path):
    Image.new("RGB", (40, 30), (200, 200, 200)).save(tmp_path / "a.bmp")
    np.testing.assert_array_equal(read(tmp_path, (-1, 8, 6), "uint8")[0], np.full((1, 8, 6), 200, "uint8"), strict=True)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, (-1, -1, 3))[0], PIXELS)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "I;16"])
def test_every_colour_mode_gives_the_same_pixels(mode, tmp_path):
    stored = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    stored.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path, (2, 5, 3))[0], np.dstack([GREY] * 3))
    np.testing.assert_array_equal(read(tmp_path, (2, 5, 1))[0], GREY[..., None])


def test_pictures_fill_a_fixed_batch_in_natural_order(tmp_path):
    for number in (1, 2, 10):
        Image.new("L", (1, 1), number).save(tmp_path / f"p{number}.png")
    (tmp_path / "labels.txt").touch()
    assert [batch.ravel().tolist() for batch in read(tmp_path, (2, 1, 1, 1))] == [[1, 2], [10, 1]]


def test_a_string_input_gets_the_encoded_file(picture):
    assert read(picture, (), "string")[0].item() == picture.read_bytes()


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((1, 784), {}, "not that of pictures"),
        ((1, 8, 8, 7), {}, "not that of pictures"),
        ((2, 5, 3), {"mean": [1, 2]}, "mean has 2 values"),
        ((2, 5, 3), {"dtype": "int8"}, "cannot hold pixels from 0 to 232"),
    ],
)
def test_an_input_that_cannot_take_the_picture_says_why(picture, shape, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(picture, shape, **options)


def test_damaged_huge_or_absent_pictures_are_refused(picture, tmp_path):
    picture.write_bytes(picture.read_bytes()[:50])
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    (tmp_path / "none").mkdir()
    for name, cause in {"a.PNG": "damaged", "huge.pgm": "past the limit", "none": "no pictures", "b": "exist"}.items():
        with pytest.raises(InvalidInput, match=cause):
            read(tmp_path / name, (2, 5, 3))
