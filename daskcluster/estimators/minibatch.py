"""MiniBatchKMeans."""

from ..models import minibatch
from .base import KMeansEstimator


class MiniBatchKMeans(KMeansEstimator, minibatch.MiniBatchKMeans):
    """The quickest way to a good clustering: at most three reads of the data.

    Parameters and attributes are those of `KMeans`, except for these.

    Parameters
    ----------
    init : "k-means||", "k-means++", "random", array or callable
        Works on a weighted summary of the rows.
    n_init : int or "auto"
        Seedings to try; only the best is trained. "auto" is 1, or 3 for "random" and callables.
    max_iter : int
        The most epochs, which also limits the search and the samples. 2 is the quick setting.
    tol : float
        Also stop when a round of steps shifts the centres this little, scaled as in `KMeans`.
    batch_size : int or "auto"
        Rows in a step. "auto" is four for each cluster, and at least 1,024.
    compute_labels : bool
        False saves the last read, for when only the centres are wanted or `write_labels` follows.
        The model then has no `labels_`, sizes, inertia or `n_skipped_`.
    max_no_improvement : int or None
        Stop after this many steps with no gain on rows that are kept apart. None never does.
    reassignment_ratio : float
        A centre is moved if its weight is under this fraction of the heaviest one's, and losing
        it would cost less than this fraction of an average cluster's cost.

    Attributes
    ----------
    n_iter_, n_steps_ : int
        Epochs over the summary, and batches in all.
    """
