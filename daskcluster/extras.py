"""Optional dependencies."""

from importlib.util import find_spec

_PACKAGES = {"PIL": "pillow", "charset_normalizer": "charset-normalizer"}


def require(extra: str, *modules: str) -> None:
    """Say how to install whichever of an extra's modules are missing."""
    absent = [_PACKAGES.get(name, name) for name in modules if find_spec(name) is None]
    if absent:
        raise ImportError(
            f'This needs the "{extra}" extra of daskcluster. Run: pip install {" ".join(absent)}'
        )
