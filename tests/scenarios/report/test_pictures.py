"""The figures, judged by the pixels that are saved."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from dapsim import display
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.figures.sections import Body
from dapsim.scenarios.figures.volume_picture import volume_views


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


def test_a_volumes_views_cross_at_its_hot_spot_in_true_proportions():
    z, y, x = np.ogrid[:12, :40, :40]
    ball = (4 * (z - 4)) ** 2 + (y - 12) ** 2 + (x - 27) ** 2 < 8.5**2  # slices are 4 pixels apart
    image = 1.0 + ball
    image[4, 12, 27] = 50
    made = volume_views(Body(image, (8, 2, 2), 0.15 * np.roll(ball, 15, axis=1)), "title", "counts")
    pixels, scale = drawn(made), pictures.DPI / made.dpi

    def inside(panel):
        left, bottom, right, top = (panel.bbox.extents * scale).astype(int)
        return pixels[len(pixels) - top + 3 : -bottom - 3, left + 3 : right - 3]

    for panel in made.axes[:3]:
        down, across = np.ptp(np.nonzero(inside(panel).min(axis=-1) > 240), axis=1)
        assert down / across == pytest.approx(1 if panel is made.axes[0] else 20 / 17, rel=0.03)
    assert [panel.get_title()[-2:] for panel in made.axes[:3]] == [" 4", "12", "27"]
    tinted = [(inside(panel) @ (-1, 0, 1) > 40).mean() > 0.05 for panel in made.axes[:6]]
    assert tinted == [False, False, False, True, False, True]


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
