"""What the boosted estimators share: tree settings, margins, diagnostics and saving."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from screening_plugins._explaining import Explainer
from screening_plugins._exporting import ExportMixin
from screening_plugins._files import PathLike, write_document
from screening_plugins.boosting._devices import choose_engine, choose_reader, engine_beside
from screening_plugins.boosting.engines import _c_predict
from screening_plugins.boosting.engines._protocol import Engine, TreeSettings
from screening_plugins.data import Table, count_rows, read_like, record_features
from screening_plugins.data._dask import is_dask, map_rows
from screening_plugins.data._dataset import host_table
from screening_plugins.data._reading import is_on_device
from screening_plugins.data._table import to_numpy
from screening_plugins.estimators import _describing
from screening_plugins.estimators._arguments import arguments_from_json, arguments_to_json
from screening_plugins.estimators._checks import is_auto, plain, seed
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._margins import margins_of, read_offsets
from screening_plugins.features._export_input import ExportInput
from screening_plugins.losses._outputs import HostMargins
from screening_plugins.selection import _report
from screening_plugins.trees._ensemble import Ensemble
from screening_plugins.trees._forest import Forest

if TYPE_CHECKING:
    from triton_backend.predict._outputs import DeviceMargins

_TREE_TYPES = ("auto", "oblivious", "non_oblivious")
# Beside the models and not in them, so that those hold only plain arrays.
_EXPLAINERS: WeakKeyDictionary[Forest, Explainer] = WeakKeyDictionary()


class BoostedModel(ExportMixin, BaseEstimator):
    """A fit that fails or is interrupted changes nothing: all results are adopted at once, at its end."""

    _kind: ClassVar[str]
    # The constructor's arguments that go straight into `TreeSettings`, and their names there.
    _setting_names: ClassVar[dict[str, str]]

    n_estimators: int | str
    tree_type: str
    device: str
    n_jobs: int | None
    random_state: Any
    progress: bool | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain that screening let through. A conjunction's goes to its columns."""
        return _describing.importances(self._checked_fit())

    def kept_fraction(self) -> float:
        """The splits that screening kept, as a share of those that were grown."""
        return _report.kept_fraction(self._checked_fit().history)

    def accept_rates(self) -> list[float]:
        """For each round, the share of the root's candidate splits that have rho > 0."""
        return self._checked_fit().accept_rates.tolist()

    def mean_accept_rate(self) -> float:
        """The mean of `accept_rates()`: near 0 if screening rejects nearly all, near 1 if nearly nothing."""
        return float(self._checked_fit().accept_rates.mean())

    def node_diagnostics(self) -> dict[str, np.ndarray]:
        """Every node of every tree, as columns that a data frame accepts.

        Returns
        -------
        dict
            `round`, `output` and `node` name a node; `depth`, `is_leaf` and `left` place it (its right child
            is `left + 1`). A split sends `feature <= threshold` left (NaN for a categorical split), and has
            `missing_left`, its raw `gain` and its relevance `rho`. `count` and `hessian` sum the rows that
            the tree was grown on. `value` is what the node adds to the margin, or would as a leaf.
        """
        return _describing.node_table(self._checked_fit())

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, atomically. `screening_plugins.load` opens it."""
        write_document(path, self._kind, self._to_json())

    def _to_json(self) -> dict[str, Any]:
        loaded_as = next(base for base in type(self).__mro__ if "_kind" in vars(base))
        return self._checked_fit().to_json() | {"arguments": arguments_to_json(self, loaded_as)}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        model = cls(**arguments_from_json(content["arguments"]))
        model._adopt(Fitted.from_json(content))
        return model

    def _ensemble(self, encoded: bool = False) -> Ensemble:
        return _describing.to_ensemble(self._checked_fit(), encoded)

    def _export_input(self) -> ExportInput:
        return _describing.export_input(self._checked_fit())

    def _explainer(self) -> Explainer:
        if (forest := self._checked_fit().forest) not in _EXPLAINERS:
            _EXPLAINERS[forest] = super()._explainer()
        return _EXPLAINERS[forest]

    def _checked_fit(self) -> Fitted:
        if "_fitted" not in vars(self):  # scikit-learn's check takes as long as predicting a row
            check_is_fitted(self)
        return self._fitted

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted = fitted
        record_features(self, fitted.schema)
        self.history_, self.n_rounds_ = fitted.history, fitted.forest.n_rounds
        self.eval_losses_ = fitted.eval_losses
        self.held_out_loss_, self.pilot_curve_ = fitted.pilot.held_out_loss, fitted.pilot.curve
        self.held_out_score_, self.pilots_ = fitted.pilot.held_out_score, list(fitted.pilot.records)

    def _given_settings(self) -> dict[str, Any]:
        """The fields of `TreeSettings` that are not left on "auto", checked."""
        if self.tree_type not in _TREE_TYPES:
            raise ValueError(f"tree_type must be one of {_TREE_TYPES}, not {self.tree_type!r}.")
        given = {name: plain(getattr(self, argument)) for argument, name in self._setting_names.items()}
        given = {name: value for name, value in given.items() if not is_auto(value)}
        if self.tree_type != "auto":
            given["oblivious"] = self.tree_type == "oblivious"
        given["seed"] = seed(self.random_state)
        try:
            checked = TreeSettings(**given)
        except ValueError as error:
            field, fault = str(error).split(" ", 1)
            arguments = {name: argument for argument, name in self._setting_names.items()}
            raise ValueError(f"{(arguments | {'seed': 'random_state'}).get(field, field)} {fault}") from None
        return {name: getattr(checked, name) for name in given}

    def _engine(self) -> Engine:
        return choose_engine(self.device, self.n_jobs)

    def _reader(self, X: Any) -> Any:
        return choose_reader(X, self.device)

    def _count_rows(self, X: Any) -> int:
        """Of a table to fit on, checked before anything is allocated for its rows."""
        if self.device == "cpu" and is_on_device(X.device if isinstance(X, Table) else X):
            raise ValueError("X is in GPU memory. Train with device='cuda', or copy X to the host.")
        return count_rows(X)

    def _finish(self, fitted: Fitted, cut_short: bool, max_rounds: int) -> None:
        self._adopt(fitted)
        if cut_short:
            _report.warn_round_limit(max_rounds, "n_estimators")
        if fitted.pilot.records and not fitted.forest.trees.gain.any():
            _report.warn_constant()

    def _read(self, X: Any, offset: Any) -> tuple[Table, np.ndarray | None]:
        fitted = self._checked_fit()
        table = read_like(X, fitted.schema, type(self).__name__)
        return table, read_offsets(offset, table.n_rows, fitted.link)

    def _margins(self, X: Any, offset: Any = None) -> np.ndarray:
        """Shaped (n_outputs, n_rows)."""
        if is_dask(X):
            return map_rows(lambda X, offset=None: self._margins(X, offset).T, X, offset).compute().T
        return to_numpy(self._outputs(X, offset).margins)

    def _outputs(self, X: Any, offset: Any = None) -> HostMargins | DeviceMargins:
        """Rows are predicted where they lie, whatever device the fit used."""
        (table, offsets), fitted = self._read(X, offset), self._fitted
        if table.device is not None:
            engine = engine_beside(table)
            return engine.predict_in_place(fitted.forest, table, fitted.columns, fitted.copies, offsets)
        margins = margins_of(fitted, table, self.n_jobs)
        return HostMargins(margins if offsets is None else margins + offsets)

    def _staged_outputs(self, X: Any, offset: Any = None) -> Iterator[HostMargins]:
        (table, offsets), fitted = self._read(X, offset), self._fitted
        stages = _c_predict.staged_margins(fitted.forest, fitted.features(host_table(table)))
        return (HostMargins(margins if offsets is None else margins + offsets) for margins in stages)
