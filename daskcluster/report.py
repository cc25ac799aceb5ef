"""One self-contained HTML page about a fitted model."""

import base64
import io
from collections.abc import Iterator
from html import escape
from typing import Any

from matplotlib import pyplot

from . import plot
from .data.dataset import Dataset
from .plot.style import axes_or_new

_MOST_ROWS, _TYPICAL_ROWS = 50, 3
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
  body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
         max-width: 72rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
  h1 { font-size: 1.4rem } h2 { font-size: 1.05rem; margin: 1.5rem 0 .4rem }
  dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem }
  dt { color: #555 } dd { margin: 0 }
  main { display: grid; gap: 0 2rem; align-items: start;
         grid-template-columns: repeat(auto-fit, minmax(min(100%, 27rem), 1fr)) }
  img { width: 100% }
  .table { overflow-x: auto }
  table { border-collapse: collapse; white-space: nowrap; font-variant-numeric: tabular-nums }
  th, td { padding: .2rem .7rem; border-bottom: 1px solid #ddd; text-align: right }
  .text { text-align: left }
</style>
"""


def page(model: Any, data: Dataset, choice: Any = None) -> str:
    """It reads the data once for each of a sample, the typical rows and, for a raster, the map."""
    title = escape(
        f"{len(model.cluster_sizes_):,} clusters of {data.source.name.rsplit('/', 1)[-1]}"
    )
    facts = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in _facts(model, data))
    parts = [_HEAD, f"<title>{title}</title><h1>{title}</h1><dl>{facts}</dl>"]
    if choice is not None:
        parts.append(f"<p><strong>{escape(choice.verdict)}</strong></p>")
    parts += [
        "<main>",
        *(_picture(name, axes) for name, axes in _pictures(model, data, choice)),
        "</main>",
    ]
    parts.append(_cluster_table(model, data))
    if choice is not None:
        parts.append(_table("Scores", choice.table.reset_index()))
    return "\n".join(parts) + "\n</html>\n"


def _facts(model: Any, data: Dataset) -> Iterator[tuple[str, str]]:
    yield (
        "Method",
        f"{type(model).__name__}, {model.metric}" + ", standardized" * bool(model.standardize),
    )
    if hasattr(model, "exact_"):
        kind = "exact" if model.exact_ else f"a summary in {model.n_leaves_:,} leaves"
        yield "Tree", f"{model.linkage} linkage, {kind}"
    yield "Rows", f"{model.cluster_sizes_.sum():,}, and {model.n_skipped_:,} skipped"
    names = data.feature_names or ()
    yield (
        "Features",
        f"{model.n_features_in_:,}"
        + ": " * bool(names)
        + ", ".join(names[:20])
        + ", …" * (len(names) > 20),
    )
    if data.left_out:
        yield "Left out", ", ".join(data.left_out[:20])
    if hasattr(model, "inertia_"):
        yield "Inertia", f"{model.inertia_:.7g}"
    yield "Seed", str(model.seed_)


def _pictures(model: Any, data: Dataset, choice: Any) -> Iterator[tuple[str, Any]]:
    if choice is not None:
        yield "Choosing k", plot.choose_k(choice)[0]
    if hasattr(model, "linkage_matrix_"):
        yield "Tree", plot.dendrogram(model, axes_or_new(None, (7, 5)), max_leaves=40)
    if data.source.grid and len(data.source.grid.dims) == 2:
        yield "Map", plot.label_map(model.predict(data))
    if hasattr(model, "cluster_centers_"):
        yield "Clusters", plot.clusters(model, data)
        yield "What sets them apart", plot.profiles(model)
    yield "Sizes", plot.sizes(model)
    if len(getattr(model, "cost_history_", ())) > 1:
        yield "Convergence", plot.convergence(model)


def _picture(title: str, ax: Any) -> str:
    image = io.BytesIO()
    ax.figure.savefig(image, format="png", dpi=130)
    pyplot.close(ax.figure)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<section><h2>{title}</h2><img alt="{title}" src="{source}"></section>'


def _cluster_table(model: Any, data: Dataset) -> str:
    profile = model.profile().rename(columns={"features": "features, in deviations from the mean"})
    table = profile.nlargest(_MOST_ROWS, "size").sort_index()
    table["share"] = table["share"].map("{:.1%}".format)
    if model.metric not in ("binary", "jaccard", "precomputed"):
        typical = model.nearest(data, _TYPICAL_ROWS).groupby("label")["id"]
        table["typical rows"] = typical.agg(lambda ids: ", ".join(map(str, ids)))
    title = "The clusters" if len(table) == len(profile) else f"The {len(table)} largest clusters"
    return _table(title, table.fillna("").reset_index())


def _table(title: str, frame: Any) -> str:
    kinds = [
        "" if name == "share" or frame[name].dtype.kind in "iuf" else ' class="text"'
        for name in frame
    ]

    def row(tag: str, values: Any) -> str:
        cells = (
            f"<{tag}{kind}>{escape(_text(v))}</{tag}>"
            for kind, v in zip(kinds, values, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    rows = row("th", frame.columns) + "".join(
        row("td", values) for values in frame.itertuples(index=False)
    )
    return f'<h2>{title}</h2><div class="table"><table>{rows}</table></div>'


def _text(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
