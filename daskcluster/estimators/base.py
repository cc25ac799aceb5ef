"""What makes a model a scikit-learn estimator.

Importing scikit-learn takes longer than most small jobs, so the estimators start on stand-ins.
They take their true bases as soon as anything imports it, asks for one of its methods or
subclasses them.
"""

import sys
from importlib import import_module
from typing import Any

from ..importing import after_import, uncollected
from ..models.kmeans import KMeansModel
from ..models.model import Model

#: Our classes that were made on the stand-ins, parents first.
_early: list[type] = []


class _Inherited:
    """An attribute that the true bases bring."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if owner in (_StandIn, _TransformerStandIn):  # `inspect` asks each base by itself
            return self
        _import_true_bases()
        return getattr(owner if instance is None else instance, self._name)


class _StandIn:
    __dir__: Any = _Inherited()
    __repr__: Any = _Inherited()
    __setstate__ = _Inherited()  # a pickle may hold a choice that `set_output` made
    __signature__ = _Inherited()  # which `help` asks for before it lists the bases
    __sklearn_clone__ = _Inherited()
    __sklearn_tags__: Any = _Inherited()
    _repr_html_ = _Inherited()
    _repr_mimebundle_ = _Inherited()
    get_metadata_routing = _Inherited()
    get_params = _Inherited()
    set_fit_request = _Inherited()
    set_params = _Inherited()

    def __init_subclass__(cls, **options: Any) -> None:
        if cls.__module__.startswith(f"{__package__}."):
            _early.append(cls)
        else:
            _import_true_bases()
            _announce(cls, **options)


class _TransformerStandIn:
    fit_transform = _Inherited()
    get_feature_names_out = _Inherited()
    set_output = _Inherited()
    set_partial_fit_request = _Inherited()  # of mini-batch alone
    set_score_request = _Inherited()


class Estimator(Model, _StandIn):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "skip"
        return tags


class KMeansEstimator(_TransformerStandIn, Estimator, KMeansModel):
    transform = KMeansModel.transform  # set_output only reaches a transformer's own methods

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _import_true_bases() -> None:
    with uncollected():
        _take_bases_from(import_module("sklearn").base)


def _take_bases_from(base: Any) -> None:
    if _StandIn in Estimator.__bases__:
        Estimator.__bases__ = Model, base.ClusterMixin, base.BaseEstimator
        mixins = base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin
        KMeansEstimator.__bases__ = *mixins, Estimator, KMeansModel
        for each in _early:
            _announce(each)


def _announce(cls: Any, **options: Any) -> None:
    """Let scikit-learn's bases prepare a subclass, as they would have when it was defined."""
    ours: Any = next(each for each in cls.__mro__ if each in _early)
    super(ours, cls).__init_subclass__(**options)


if "sklearn" in sys.modules:
    _import_true_bases()
else:
    after_import("sklearn.base", _take_bases_from)
