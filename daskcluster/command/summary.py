"""What the command prints about a model."""

import json
from typing import Any

import click

_MOST_CLUSTERS, _MOST_FEATURES, _MOST_NAMES = 20, 6, 12
_FACTS = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "n_skipped": "n_skipped_",
    "inertia": "inertia_",
    "n_iter": "n_iter_",
    "n_passes": "n_passes_",
    "seed": "seed_",
    "metric": "metric",
    "standardize": "standardize",
    "linkage": "linkage",
    "exact": "exact_",
    "n_leaves": "n_leaves_",
    "cluster_sizes": "cluster_sizes_",
    "cluster_weights": "cluster_weights_",
    "cluster_inertia": "cluster_inertia_",
    "cluster_centers": "cluster_centers_",
}


def show(model: Any, as_json: bool, counts: Any = None, /, **more: Any) -> None:
    """The `counts` of written labels serve where the fit has counted no rows."""
    sizes = getattr(model, "cluster_sizes_", None)
    facts: dict[str, Any] = {"estimator": type(model).__name__}
    if sizes is None:
        facts["n_clusters"] = len(model.cluster_centers_)
        if counts is not None:
            facts |= {"n_rows": int(counts[:-1].sum()), "n_skipped": int(counts[-1])}
    else:
        facts |= {"n_clusters": len(sizes), "n_rows": int(sizes.sum())}
    facts |= {key: getattr(model, name) for key, name in _FACTS.items() if hasattr(model, name)}
    if as_json:
        click.echo(json.dumps(facts | more, default=lambda value: value.tolist()))
        return
    rows = " of {n_rows:,} rows" if "n_rows" in facts else ""
    title = "{estimator}: {n_clusters:,} clusters" + rows + " with {n_features:,} features"
    click.echo(title.format(**facts))
    tree = None
    if "exact" in facts:
        kind = "exact" if model.exact_ else f"a summary in {model.n_leaves_:,} leaves"
        tree = f"{model.linkage} linkage, {kind}"
    lines = {
        "features": facts.get("feature_names"),
        "left_out": more.pop("left_out", None),
        "metric": model.metric + ", standardized" * bool(model.standardize),
        "tree": tree,
        "inertia": f"{model.inertia_:.7g}" if "inertia" in facts else None,
        "passes": model.n_passes_,
        "skipped": f"{facts['n_skipped']:,} rows" if "n_skipped" in facts else None,
        "seed": model.seed_,
    }
    _show_lines(lines | more)
    if sizes is not None:
        click.echo("\n" + "\n".join(_cluster_lines(facts)))


def show_labelling(counts: list[int], n_skipped: int, as_json: bool, **more: Any) -> None:
    n_rows = sum(counts)
    if as_json:
        facts = {"n_rows": n_rows, "n_skipped": n_skipped, "cluster_sizes": counts}
        click.echo(json.dumps(facts | more))
    else:
        click.echo(f"Labelled {n_rows:,} rows")
        _show_lines({"skipped": f"{n_skipped:,} rows"} | more)


def show_choice(choice: Any, as_json: bool, **more: Any) -> None:
    table = choice.table.reset_index()
    if as_json:
        facts = {"best_k": choice.best_k, "clear": choice.clear, "n_passes": choice.n_passes}
        click.echo(json.dumps(facts | {"table": _records(table)} | more))
        return
    click.echo(table.to_string(index=False, float_format="{:.6g}".format) + f"\n\n{choice.verdict}")
    _show_lines({"passes": choice.n_passes} | more)


def show_table(frame: Any, as_json: bool, **more: Any) -> None:
    if as_json:
        click.echo(json.dumps({"table": _records(frame)} | more))
    elif "out" in more:
        click.echo(f"Found {len(frame):,} rows")
        _show_lines(more)
    else:
        click.echo(frame.assign(id=frame["id"].map(_printable)).to_string(index=False))


def _records(frame: Any) -> Any:
    return json.loads(frame.to_json(orient="records", double_precision=15, default_handler=str))


def _printable(value: Any) -> str:
    """Users' text, kept from steering the terminal."""
    return str(value) if str(value).isprintable() else repr(value)


def _show_lines(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        if value is not None:
            text = value if isinstance(value, str | int | float) else _listed(list(value))
            click.echo(f"  {name.replace('_', ' '):<11}{text}")


def _listed(names: list[str]) -> str:
    shown = ", ".join(map(_printable, names[:_MOST_NAMES]))
    return shown + (f" and {len(names) - _MOST_NAMES:,} more" if names[_MOST_NAMES:] else "")


def _cluster_lines(facts: dict[str, Any]) -> list[str]:
    sizes, has_centres = facts["cluster_sizes"], "cluster_centers" in facts
    shown = sorted((-sizes).argsort(kind="stable")[:_MOST_CLUSTERS])
    lines = [f"{'label':>7} {'rows':>13} {'share':>7}" + f" {'inertia':>11}  centre" * has_centres]
    for label in shown:
        line = f"{label:>7} {sizes[label]:>13,} {sizes[label] / max(1, sizes.sum()):>7.1%}"
        if has_centres:
            centre = [
                f"{value:.5g}" for value in facts["cluster_centers"][label][: _MOST_FEATURES + 1]
            ]
            centre[_MOST_FEATURES:] = ["..."] * (len(centre) > _MOST_FEATURES)
            line += f" {facts['cluster_inertia'][label]:>11.5g}  {', '.join(centre)}"
        lines.append(line)
    if len(sizes) > len(shown):
        lines.append(f"and {len(sizes) - len(shown):,} smaller clusters; --json lists them all")
    return lines
