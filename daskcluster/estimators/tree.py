"""AgglomerativeClustering."""

from typing import Any

from ..models import tree
from .base import Estimator


class AgglomerativeClustering(Estimator, tree.AgglomerativeClustering):
    """Hierarchical clustering of any number of rows, exact where the rows fit.

    Up to `n_leaves` rows, each is a leaf. More are summed up in weighted leaves, and each row is
    labelled through its nearest one.

    Parameters
    ----------
    n_clusters : int or None
        Where to cut the tree. `cut` gives other cuts without a refit.
    linkage : str
        "single", "complete", "average", "weighted" (or "mcquitty"), "centroid", "median" and
        "ward" (or "ward.D2") as in SciPy. "ward.D", "centroid.D" and "median.D" update unsquared
        distances, as R's ``hclust(dist(x))`` does.
    metric : str
        "euclidean", "manhattan", "chebyshev" (or "maximum"), "minkowski", "canberra",
        "canberra.R", "binary" (or "jaccard"), "cosine", "mahalanobis" or "precomputed".
    p : float
        Minkowski's exponent.
    distance_threshold : float or None
        With ``n_clusters=None``, clusters at this distance or more stay apart.
    n_leaves : int or "auto"
        "auto" is exact up to 20,000 rows, and takes at least 2,048 leaves above that.
    standardize, missing, checkpoint, device, random_state, verbose
        As in `KMeans`.

    Attributes
    ----------
    linkage_matrix_ : array
        For SciPy's functions. Its last column counts leaves.
    node_weights_ : array
        The weight of the rows under each node: first the leaves, then each merge.
    leaf_centers_, leaf_means_, leaf_sizes_, leaf_weights_, leaf_labels_ : arrays
        The point that each leaf's rows are nearest to; their mean, number and weight; its cluster.
    exact_ : bool
        Whether each row is a leaf. The model, and its file, then hold the rows.
    cluster_centers_, cluster_inertia_ : arrays
        Each cluster's mean and sum of squares (for cosine: its direction and sum of distances).
    children_, distances_, n_leaves_, n_clusters_
        As in scikit-learn.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags
