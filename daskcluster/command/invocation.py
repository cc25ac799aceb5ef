"""One run of a command: its input, its outputs, which are checked first, and where it runs."""

import inspect
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import click

import daskcluster as dc

from ..data.dataset import Dataset, open_dataset
from ..data.inputs import InputFiles
from ..data.location import Location
from ..data.options import Options
from ..data.outputs import Output
from ..data.writers import LabelWriter
from ..extras import require
from ..models.loading import MODELS, load_model
from ..models.tree import AgglomerativeClustering
from . import options, summary
from .running import running_on

_OUTPUTS = {
    "model": "save_path",
    "dendrogram": "dendrogram",
    "report": "report",
    "out": "out",
    "labels": "labels",
}
_ENDINGS = {
    "dendrogram": (".png", ".svg", ".pdf"),
    "report": (".html",),
    "out": (".csv", ".parquet"),
}


class Invocation:
    """Takes the shared options out of `given`. What is left are the estimator's parameters."""

    def __init__(self, data: Sequence[str], given: dict[str, Any]) -> None:
        self._started = time.perf_counter()
        self.parameters = {name: value for name, value in given.items() if value is not None}
        take = self.parameters.pop
        self.parameters["verbose"] = int(take("verbose", sys.stderr.isatty()))
        self.storage, self.overwrite = take("storage_options", None), take("overwrite", False)
        self.as_json, self._data = take("as_json"), list(data)
        self._reading, self._writing = self._take(options.READING), self._take(options.WRITING)
        self._place = self._take(options.RUNNING)
        self.paths = {name: take(key, None) for name, key in _OUTPUTS.items()}
        if self._writing and not self.paths["labels"]:
            raise click.UsageError(f"--{next(iter(self._writing))} needs --labels.")
        self._taken = InputFiles()
        if path := self.parameters.get("checkpoint"):
            self._reserve(Location.of(path, self.storage))
        self._outputs: dict[str, Output] = {}

    def load(self, path: str) -> Any:
        location = Location.of(path, self.storage)
        self._reserve(location)
        model = load_model(location)
        vars(model).update(self._take(("verbose", "missing", "device")))
        return model

    def load_tree(self, path: str) -> AgglomerativeClustering:
        model = self.load(path)
        if not isinstance(model, AgglomerativeClustering):
            raise ValueError(f"{path} holds a {type(model).__name__}. Only a tree can be cut.")
        return model

    def read(self, model: Any = None) -> Dataset:
        """The data, read as a fitted model remembers if one is given."""
        reading = dict(self._reading, storage_options=self.storage)
        cache, hints = reading.pop("cache", "auto"), model.read_options_ if model else {}
        data = open_dataset(self._data, Options(hints=hints).updated(**reading), cache)
        self._taken += data.find_input_files()
        return data

    def array(self, path: str) -> Dataset:
        data = dc.read(path, storage_options=self.storage)
        self._taken += data.find_input_files()
        return data

    def check_outputs(self, data: Dataset | None) -> None:
        for name, path in self.paths.items():
            if path and name == "labels":
                if data is None:
                    raise click.UsageError("--labels needs DATA.")
                writer = LabelWriter(path, self._taken, self.overwrite, self.storage)
                writer.check(data.source, self._writing.get("keep", ()))
                self._reserve(writer.output.place)
            elif path:
                place = Location.of(path, self.storage)
                self._outputs[name] = Output(place, self._taken, self.overwrite)
                self._reserve(place)
        for name, endings in _ENDINGS.items():
            if self.paths[name] and not self.paths[name].lower().endswith(endings):
                raise click.UsageError(f"--{name} must end in {' or '.join(endings)}.")
        if self.paths["dendrogram"] or self.paths["report"]:
            require("plot", "matplotlib", "pandas")
            import matplotlib

            matplotlib.use("agg")

    def running(self) -> AbstractContextManager[None]:
        return running_on(**self._place)

    def fit(self, model_name: str) -> None:
        kind, data, weights = MODELS[model_name], self.read(), self._weights()
        for name in self.parameters.keys() - inspect.signature(kind).parameters.keys():
            option = ("--no-" if self.parameters[name] is False else "--") + name.replace("_", "-")
            raise click.UsageError(f"{option} does not apply to {model_name}; see --minibatch.")
        self.check_outputs(data)
        with self.running():
            model = kind(**self.parameters).fit(data, sample_weight=weights)
            counts = self.write(model, data)
        left_out = list(data.left_out) or None
        summary.show(model, self.as_json, counts, left_out=left_out, **self.facts())

    def choose_k(self) -> None:
        data, weights = self.read(), self._weights()
        self.check_outputs(data)
        with self.running():
            choice = dc.choose_k(data, sample_weight=weights, **self.parameters)
            self.write(choice.best_model, data, choice)
        summary.show_choice(choice, self.as_json, **self.facts())

    def write_table(self, frame: Any) -> None:
        if self.paths["out"]:
            require("tables", "pyarrow")
            from ..data.writers.tables import write_frame

            write_frame(frame, self._outputs["out"])
        summary.show_table(frame, self.as_json, **self.facts())

    def write(self, model: Any, data: Dataset | None, choice: Any = None) -> Any:
        """The model comes first: it is quick to write, and the rest can be made again from it."""
        shared = {"overwrite": self.overwrite, "storage_options": self.storage}
        if self.paths["model"]:
            model.save(self.paths["model"], **shared)
        if self.paths["dendrogram"]:
            with self._outputs["dendrogram"].file() as file:
                kind = self.paths["dendrogram"].lower()[-3:]
                dc.plot.dendrogram(model).figure.savefig(file, format=kind, dpi=150)  # type: ignore[union-attr]
        if self.paths["report"] and data is not None:
            from ..report import page

            with self._outputs["report"].file() as file:
                file.write_text(page(model, data, choice), encoding="utf-8")
        if self.paths["labels"]:
            return model.write_labels(data, self.paths["labels"], **self._writing, **shared)
        return None

    def facts(self) -> dict[str, Any]:
        written = {
            name: str(Location.of(p)) if "://" in p else p for name, p in self.paths.items() if p
        }
        return {"seconds": round(time.perf_counter() - self._started, 2), **written}

    def _reserve(self, location: Location) -> None:
        """Keep later outputs from overlapping `location`."""
        self._taken += InputFiles((location,))

    def _weights(self) -> Dataset | None:
        path = self.parameters.pop("sample_weight", None)
        return path and self.array(path)

    def _take(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self.parameters.pop(name) for name in names if name in self.parameters}
