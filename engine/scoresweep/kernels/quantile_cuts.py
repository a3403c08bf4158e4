"""Where the positives of each cohort divide into equal parts."""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.sums import TOLERANCE, two_sum


@kernel
def cut_positives(
    mass: Array, rows: Array, keys: Array, offsets: Array, above: Array, totals: Array, out: Array
) -> None:
    """Write the key of cut j to `out[segment, j]` in the segment where that cut falls.

    A cut that would part tied rows moves to the nearer end of their run.
    """
    cuts = out.shape[1]
    for segment in range(len(offsets) - 1):
        part = totals[segment, 1] / (cuts + 1) * (1 - TOLERANCE)
        if part == 0:
            continue
        total, error = above[segment, 1], 0.0
        cut = int(total / part)
        for signed in range(offsets[segment], offsets[segment + 1]):
            step = U(signed)
            total, error = two_sum(total, error, mass[step, 1])
            while cut < cuts and total + error >= (cut + 1) * part:
                middle = (total + error - mass[step, 1] / 2) * (1 - 2 * TOLERANCE)
                stops_short = rows[step, 1] > 1 and middle > (cut + 1) * part and keys[step] > 0
                out[segment, cut] = keys[step] - U(stops_short)
                cut += 1
