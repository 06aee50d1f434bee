"""From a scanner's values to grey levels. MRI has no absolute scale, so each slice gets its own."""

import math

import cv2
import numpy as np

STRAY_SHARE = 0.001  # of the pixels; no more can be outliers at either end
LEAST_LEVELS = 16  # a picture with fewer is a drawing, in which gaps mean nothing
# In widths of the other pixels' range: a gap that sets outliers apart, and a distance that does.
GAP, FAR = 0.5, 3.0


def has_no_gaps(pixels: np.ndarray, low: int, high: int) -> bool:
    """For uint8, from some of the rows. The others could only widen the core, and fill gaps."""
    counts = cv2.calcHist([pixels[::8]], [0], None, [256], [0, 256]).ravel()[low + 1 : high]
    inner, strays = counts.cumsum(), STRAY_SHARE * pixels.size
    if not len(inner) or inner[-1] <= 4 * strays:
        return False
    first, last = inner.searchsorted([strays, inner[-1] - strays]).tolist()
    widest_gap = 1 + max(map(len, (counts > 0).tobytes().split(b"\1")))
    reach = 1 + max(first, len(inner) - last)
    return widest_gap <= GAP * (last - first) and reach <= FAR * (last - first)


def is_ordinary(pixels: np.ndarray, low: float, high: float) -> bool:
    """Whether neither end of the range can be an outlier. It only saves time."""
    if pixels.dtype == np.uint8:
        return has_no_gaps(pixels, int(low), int(high))
    reach, strays = (high - low) * GAP / (1 + 2 * GAP), STRAY_SHARE * pixels.size
    step = 1 if pixels.dtype.kind in "iu" else reach / 1000
    ends = (low + step, low + reach), (high - reach, high - step)
    return all(np.count_nonzero((a <= pixels) & (pixels <= b)) > strays for a, b in ends)


def usual_range(levels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The first and last of a histogram's levels, less outliers and a far level of padding."""
    most_strays = STRAY_SHARE * counts.sum()
    if len(levels) < LEAST_LEVELS:
        return levels[0], levels[-1]
    # Either extreme may be padding, however many pixels have it, so the core is found without them.
    inner = counts[1:-1].cumsum()
    strays = min(most_strays, inner[-1] / 4)
    first, last = 1 + np.searchsorted(inner, [strays, inner[-1] - strays])
    width = levels[last] - levels[first]

    def reach(outward: np.ndarray, counts: np.ndarray, may_be_padding: bool) -> float:
        is_apart = np.abs(np.diff(outward)) > GAP * width
        is_few = counts[:0:-1].cumsum()[::-1] <= most_strays
        is_far = np.abs(outward[1:] - outward[0]) > FAR * width
        cuts = np.flatnonzero(is_apart & (is_few | may_be_padding) | is_far)
        if len(cuts) and not is_apart[cuts[0]]:  # outliers of all sizes leave no gap to cut at
            return outward[np.abs(outward - outward[0]) <= GAP * width][-1]
        return outward[cuts[0] if len(cuts) else -1]

    if not width:
        return levels[0], levels[-1]
    low = reach(levels[first::-1], counts[first::-1], may_be_padding=levels[0] < 0)
    return low, reach(levels[last:], counts[last:], may_be_padding=False)


def mended(pixels: np.ndarray) -> np.ndarray:
    """Each outlier takes its neighbours' median, and padding and NaN become background."""
    values = pixels.astype(np.float64)
    if not (is_finite := np.isfinite(values)).any():
        return np.zeros_like(values)
    low, high = usual_range(*np.unique(values[is_finite], return_counts=True))
    is_usual = (low <= values) & (values <= high)
    values[~is_usual] = low
    if (is_stray := is_finite & ~is_usual).any():
        medians = cv2.medianBlur((values - low).astype(np.float32, order="C"), 3)
        values[is_stray] = np.minimum(low + medians[is_stray], high)
    return values


def stretch(pixels: np.ndarray) -> np.ndarray:
    """(height, width) values of any dtype → uint8, with the darkest at 0 and brightest at 255."""
    is_plain = pixels.dtype == np.uint8
    pixels = np.ascontiguousarray(pixels)
    extremes = cv2.minMaxLoc(pixels)[:2] if is_plain else (pixels.min(), pixels.max())
    low, high = map(float, extremes)
    if not (math.isfinite(high - low) and is_ordinary(pixels, low, high)):
        pixels, is_plain = mended(pixels), False
        low, high = pixels.min(), pixels.max()

    def scale(values: np.ndarray) -> np.ndarray:
        # Just over a half, so that exact ties round alike however the file was scaled.
        scaled = (values.astype(np.float64) - low) * (255 / (high - low or 1)) + 0.5001
        return scaled.astype(np.uint8, order="C")

    if not is_plain:
        return scale(pixels)
    is_full = (low, high) == (0, 255)
    return pixels if is_full else cv2.LUT(pixels, scale(np.arange(256).clip(low, high)))
