"""Column names: making them unique, and matching a model's to a table's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_VECTOR_ITEM = re.compile(r"(.*)\[\d+\]", re.DOTALL)


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Number repeated names as pandas does: note, note.1, note.2."""
    if len(set(names)) == len(names):
        return list(names)
    taken, counts, unique_names = set(names), Counter[str](), []
    for name in names:
        unique_name = name
        while counts[name] and unique_name in taken:
            unique_name = f"{name}.{counts[name]}"
            counts[name] += unique_name in taken
        counts[name] += 1
        taken.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def normalize_name(name: str) -> str:
    """Return a key that ignores letter case, spacing, Unicode form and a leading comment sign."""
    key = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"^#\s*(?=\S)|[\s_]+", " ", key).strip()


def match_features(
    fitted_names: Sequence[str], names: Sequence[str], are_chosen: bool
) -> dict[str, int]:
    """Return the index in `names` of each of `fitted_names` that has a match.

    If `names` `are_chosen` by the `columns` option, one vector column may have been renamed.
    """
    exact = {name: index for index, name in enumerate(names)}
    indices = {name: exact[name] for name in fitted_names if name in exact}
    used = set(indices.values())
    unused = {name: index for name, index in exact.items() if index not in used}
    key_counts = Counter(map(normalize_name, unused))
    by_key = {normalize_name(name): index for name, index in unused.items()}
    for name in fitted_names:
        # A vector column without any value has no length, and is one feature of missing values.
        keys = (normalize_name(name), normalize_name(_get_vector_name(name) or name))
        if name not in indices and (matches := [key for key in keys if key_counts[key] == 1]):
            indices[name] = by_key[matches[0]]
    used = set(indices.values())
    absent = [name for name in fitted_names if name not in indices]
    spare = [name for name, index in unused.items() if index not in used]
    if (
        are_chosen
        and len(absent) == len(spare)
        and _is_one_vector(absent)
        and _is_one_vector(spare)
    ):
        indices |= {fitted: exact[name] for fitted, name in zip(absent, spare, strict=True)}
    return indices


def _get_vector_name(name: str) -> str | None:
    match = _VECTOR_ITEM.fullmatch(name)
    return match[1] if match else None


def _is_one_vector(names: Sequence[str]) -> bool:
    vector_names = set(map(_get_vector_name, names))
    return len(vector_names) == 1 and None not in vector_names
