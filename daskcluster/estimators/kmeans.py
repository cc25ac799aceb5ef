"""KMeans."""

from ..models import kmeans
from .base import KMeansEstimator


class KMeans(KMeansEstimator, kmeans.KMeans):
    """K-Means on data of any size, on local threads or the active Dask cluster.

    Parameters
    ----------
    n_clusters : int
    init : "k-means||", "k-means++", "random", array or callable
        A callable is called as ``init(rows, n_clusters, random_state=...)``, and with
        ``sample_weight`` if it takes one. For lazy input the rows are a weighted summary.
    n_init : int or "auto"
        Restarts, which share their passes; the cheapest result wins. "auto" is 1, or 10 for
        "random" and callables. An array is only run once.
    max_iter : int
        The most Lloyd iterations on all rows.
    tol : float
        Stop when the centres' summed squared shift is within `tol` times the mean column variance.
    algorithm : "auto" or "lloyd"
        "auto" searches a weighted summary for good centres and finishes in a few passes. "lloyd"
        (also "full" and "elkan") takes exactly Lloyd's steps, as "auto" does from an array `init`.
    metric : "euclidean", "cosine", "mahalanobis" or "manhattan"
        Cosine gives centres of unit length, and Manhattan gives medians.
    standardize : bool
        Divide each feature by its sample standard deviation. Centres stay in the original units.
    missing : "raise" or "skip"
        What to do with rows that hold NaN or infinity. Skipped rows are labelled -1.
    checkpoint : path or URL
        A file that is rewritten after each stage and pass. The same call resumes from it.
    copy_x : bool
        False keeps no copy of the rows: each pass reads and converts them again. The input is
        never changed either way.
    device : "cpu" or "cuda"
        Where rows are assigned to centres. "cuda" needs an NVIDIA GPU and the "gpu" extra. It can
        be changed after a fit, and a loaded model starts on "cpu".
    random_state : int, RandomState, Generator or None
    verbose : int
        1 shows a progress line, 2 keeps one for each pass.

    Attributes
    ----------
    cluster_centers_, cluster_sizes_, cluster_weights_, cluster_inertia_ : arrays
        Each cluster's centre, rows, total weight and weighted sum of squares.
    labels_ : array
        Equal to ``predict(X)``: NumPy for rows in memory, else a lazy Dask array.
    inertia_ : float
        The weighted sum of all rows' distances to their centres: squared for Euclidean and
        Mahalanobis, plain for the others.
    cost_history_ : array
        The cost at each iteration.
    n_iter_, n_passes_, n_skipped_, seed_ : int
        Iterations on all rows, passes over them, rows left out, and the seed that repeats the fit.
    """
