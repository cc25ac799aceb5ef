"""Pictures of clusterings. Each function takes Matplotlib axes, or makes some, and returns them."""

from ..extras import require

require("plot", "matplotlib")

from .curves import choose_k, convergence, profiles, sizes  # noqa: E402
from .points import clusters, label_map  # noqa: E402
from .tree import dendrogram  # noqa: E402

__all__ = ["choose_k", "clusters", "convergence", "dendrogram", "label_map", "profiles", "sizes"]
