"""The figures, judged by the pixels that are saved."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from dapsim import display
from dapsim.scenarios.figures import pictures


def drawn(made):
    return np.array(Image.open(io.BytesIO(pictures.png(made))).convert("RGB")).astype(int)


def colors_at(made, *places):
    """The colours at some (x, y) of the first panel's data."""
    pixels = drawn(made)
    scaled = made.axes[0].transData.transform(places) * pictures.DPI / made.dpi
    return [pixels[len(pixels) - 1 - int(y), int(x)] for x, y in scaled]


def activity(volume, title="title"):
    return pictures.images(volume, title, "counts", vmin=0, vmax=pictures.white_point(volume))


@pytest.mark.parametrize("peak", [4, 200])
def test_hot_structures_stay_apart_and_the_body_stays_visible(peak):
    volume = np.ones((4, 40, 40))
    volume[0, 20, 18:21] = peak, 0.6 * peak, peak
    volume[3] = np.nan
    body, left, gap, right, missing = colors_at(
        activity(volume), (10, 30), (18, 20), (19, 20), (20, 20), (70, 70)
    )
    assert body.min() == body.max() > 60
    assert (left == right).all()
    assert abs(left - gap).sum() > 60
    assert bytes(list(missing)).hex() == display.NO_DATA[1:]


def test_a_bladder_does_not_leave_the_body_dark():
    image = np.ones((40, 40))
    image[:10, :10] = 20
    body, bladder = colors_at(activity(image), (0, 0), (-15, 15))
    assert body.min() == body.max() > 100
    assert bladder[0] > 2 * bladder[1]


def test_a_hot_marker_does_not_crop_the_body_away():
    volume = np.zeros((2, 40, 40))
    volume[:, 2:38, 2:38] = 1
    volume[0, 20, 20] = 500
    assert activity(volume).axes[0].images[0].get_array().sum() == volume.sum()


def test_a_spot_in_any_slice_of_a_long_volume_is_drawn():
    volume = np.ones((300, 8, 8))
    volume[200, 3, 3] = 3
    assert activity(volume).axes[0].images[0].get_array().max() == 3


@pytest.mark.parametrize("side", [900, 2200])
def test_one_pixel_targets_are_drawn_wherever_they_lie(side):
    image = np.zeros((side, side), np.float32)
    places = np.arange(1, 8) * (side // 8 | 1)
    image[np.ix_(places, places)] = 1
    made, [[axes]] = pictures.figure(size=(3, 3))
    pictures.show(axes, image, vmin=0, vmax=0.2)
    _, bright = ndimage.label(drawn(made)[..., 0] > 25)
    assert bright == 49 + 1  # and the paper


def table_of_images():
    made, axes = pictures.figure(2, 4, size=(7, 3))
    for (row, col), panel in np.ndenumerate(axes):
        image = pictures.show(panel, np.eye(3), "" if row else f"iteration {col}")
        panel.set_ylabel("" if col else f"start {row}")
    made.colorbar(image, ax=axes, label="intensity")
    made.suptitle("A title " * 30)
    return made


@pytest.mark.parametrize("draw", [lambda: activity(np.ones((4, 9, 9)), "W" * 255), table_of_images])
def test_nothing_runs_off_a_figure_in_either_form(draw):
    made = draw()
    for save in (pictures.png, pictures.narrow_png):
        save(made)
        box, (width, height) = made.get_tightbbox(), made.get_size_inches()
        assert 0 <= box.x0 < box.x1 <= width
        assert 0 <= box.y0 < box.y1 <= height
    assert width == 4
