import numpy as np
import pytest
from PIL import Image

from tensorferry import TensorferryError

from support import assert_close

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
IMAGE = (1, 5, 6, 3)


def test_a_folder_as_people_have_it(tmp_path, opened):
    (tmp_path / "sub" / "déjà vu").mkdir(parents=True)
    image, exif = Image.fromarray(PIXELS), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "a.PNG")
    image.convert("RGBA").save(tmp_path / "b.png")
    image.rotate(90, expand=True).save(tmp_path / "sub" / "turned.png", exif=exif)
    image.save(tmp_path / "sub" / "déjà vu" / "c.Bmp")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    for stray in ("._a.png", ".DS_Store", "Thumbs.db", "labels.csv"):
        (tmp_path / stray).write_text("no image")
    dataset = opened(tmp_path, (1, 3, 5, 6))
    assert_close([sample[0] for sample in dataset], [PIXELS.transpose(2, 0, 1)[None].astype(np.float32)] * 4, 0)
    assert (dataset.has_labels, dataset.notes) == (False, ["read 4 images, and left out Thumbs.db and 1 more"])


def test_gray_and_sixteen_bits(tmp_path, loaded):
    gray = PIXELS[..., 0]
    Image.fromarray(gray).save(tmp_path / "8.png")
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "16.png")
    expected = np.stack([gray, gray]).astype(np.float32)
    assert_close([loaded(tmp_path, IMAGE)], [expected[..., None].repeat(3, -1)], 0)
    assert_close([loaded(tmp_path, (1, 1, 5, 6)), loaded(tmp_path, (1, 5, 6))], [expected[:, None], expected], 0)


@pytest.mark.parametrize(
    ("resize", "shape", "expected"),
    [
        ("crop", (1, 5, 2, 3), PIXELS[:, 2:4]),
        ("pad", (1, 7, 6, 3), np.pad(PIXELS, ((1, 1), (0, 0), (0, 0)))),
        ("5", (1, 5, 2, 3), PIXELS[:, 2:4]),
        (None, (1, "h", "w", 3), PIXELS),
        (None, (1, 8, 2, 3), np.asarray(Image.fromarray(PIXELS).resize((2, 8), Image.Resampling.BILINEAR))),
        ("8x2", (1, "h", "w", 3), np.asarray(Image.fromarray(PIXELS).resize((2, 8), Image.Resampling.BILINEAR))),
    ],
)
def test_resizing(tmp_path, loaded, resize, shape, expected):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    assert_close([loaded(tmp_path / "a.png", shape, resize=resize)], [expected[None].astype(np.float32)], 0)


@pytest.mark.parametrize(("folders", "labels"), [(["cat", "ant", "bee"], [0, 2]), (["10", "2", "0"], [10, 2])])
def test_class_folders_count_empty_ones_and_numbers_stand_for_themselves(tmp_path, opened, folders, labels):
    for name in folders:
        (tmp_path / name).mkdir()
    for name in folders[:2]:
        Image.fromarray(PIXELS).save(tmp_path / name / "a.jpg")
    assert [batch.labels.item() for batch in opened(tmp_path, IMAGE).batches()] == labels


def test_refusals(tmp_path, loaded):
    with pytest.raises(TensorferryError, match="holds no images, arrays, CSV or WAV"):
        loaded(tmp_path, IMAGE)
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(TensorferryError, match="is no image with"):
        loaded(tmp_path, (1, 90))
    (tmp_path / "b.jpg").write_text("<html>")
    with pytest.raises(TensorferryError, match=r"b\.jpg: it is no image"):
        loaded(tmp_path, IMAGE)


@pytest.mark.parametrize("level", [np.float32(0.47), np.float32(3600), np.int32(-120)])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_tiff_of_measurements_keeps_its_numbers(tmp_path, loaded, level, channels):
    Image.fromarray(np.full((8, 8), level)).save(tmp_path / "depth.tif")
    np.testing.assert_allclose(
        loaded(tmp_path / "depth.tif", (1, 6, 6, channels)), np.full((1, 6, 6, channels), level), 1e-6
    )
