"""Fitted rules for people: as a table, as text and as a plot, and which of them hold for a row."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from screening_plugins._extras import require
from screening_plugins.conjunctions._fitted import FittedRules
from screening_plugins.conjunctions._fitting._blocks import LocalBlock
from screening_plugins.conjunctions._fitting._derived import widened
from screening_plugins.conjunctions._fitting._figures import Figures, measure_figures
from screening_plugins.conjunctions._fitting._rows import Given, Problem, conform
from screening_plugins.conjunctions._rule import Rule, coefficient_text, rule_column
from screening_plugins.data import Table, read_like
from screening_plugins.data._dask import is_dask

_LABEL_WIDTH = 60


class RuleReport:
    _fitted: FittedRules
    rules_: list[Rule]

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        return widened(read_like(X, self._fitted.schema, type(self).__name__), self._fitted.derived)

    def _rule_columns(self, table: Table) -> list[np.ndarray]:
        """One 0/1 column a rule, for a table read with the training schema."""
        return [rule_column(rule.conditions, table).view(np.uint8) for rule in self.rules_]

    def _remarks(self) -> list[str]:
        """Sentences on why there are no more rules."""
        raise NotImplementedError

    def rules_fired(self, X: Any) -> list[list[Rule]]:
        """For each row, the rules that hold.

        A rule model's prediction, or log-odds, is `intercept_` plus their coefficients.

        Parameters
        ----------
        X : frame, array or sparse matrix

        Returns
        -------
        list of list of Rule
        """
        table = self._table(X)
        holds = np.reshape(self._rule_columns(table), (len(self.rules_), table.n_rows)).T
        return [[self.rules_[index] for index in np.flatnonzero(row)] for row in holds]

    def rules_table(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> list[dict[str, Any]]:
        """One record a rule, ready for `pandas.DataFrame` or `polars.DataFrame`.

        Parameters
        ----------
        X, y, sample_weight, offset : optional
            Test rows for the held-out figures. By default these come from rows that the fit held out, and
            are None for a rule that was found only with those rows.

        Returns
        -------
        list of dict
            With the keys "rule", "coefficient", "support", "degree" and "certified"; "rows", "target_mean" (a
            classifier's event rate) and "lift" (that over the mean of all rows); and those three again with
            the prefix "held_out_". With more than two classes, means and lifts have an entry for each.
        """
        return self._records(X, y, sample_weight, offset)[1:]

    def _records(self, X: Any = None, y: Any = None, *others: Any) -> list[dict[str, Any]]:
        """The first is of all the rows."""
        check_is_fitted(self)
        fitted, intercept = self._fitted, getattr(self, "intercept_", None)
        held_out = fitted.held_out if X is None and y is None else self._measure(Given(X, y, *others))
        always = Rule((), intercept if np.ndim(intercept) == 0 else tuple(np.ravel(intercept)), 1.0, False)  # type: ignore[arg-type]
        return [
            {
                "rule": str(rule) or "(always)",
                "coefficient": rule.coefficient,
                "support": rule.support,
                "degree": len(rule.conditions),
                "certified": rule.certified,
            }
            | _figures_of(fitted.figures, position, "")
            | _figures_of(held_out, position, "held_out_")
            for position, rule in enumerate([always, *self.rules_])
        ]

    def _measure(self, given: Given) -> Figures:
        if is_dask(given.X) or given.X is None:
            raise TypeError("Held-out figures need both X and y, in memory.")
        table, fitted = self._table(given.X), self._fitted
        rows = conform(replace(given, X=table), table.schema, fitted.classes, 1, 0)
        if fitted.has_exposures and rows.offsets is None:
            raise ValueError("The model was fitted on exposures, so pass the test rows' offset too.")
        problem = Problem(LocalBlock(rows), len(rows.y), table.schema, fitted.classes, 1, 1.0)
        problem = problem._replace(has_log_link=fitted.log_link)
        return measure_figures(problem, [(), *(rule.conditions for rule in self.rules_)])

    def summary(self, X: Any = None, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> str:
        """`rules_table` as aligned text, and why there are no more rules.

        Parameters
        ----------
        X, y, sample_weight, offset : optional
            Test rows, as for `rules_table`.
        """
        records, mean = self._records(X, y, sample_weight, offset), self._mean_name()
        number = "{:.4g}" if self._fitted.classes is None else "{:.1%}"
        forms = {"rows": ("rows", "{:,.0f}"), "target_mean": (mean, number), "lift": ("lift", "{:.2f}")}
        forms |= {f"held_out_{key}": (f"held-out {name}", form) for key, (name, form) in forms.items()}
        columns = [
            [self._coefficient_name(), *(coefficient_text(row["coefficient"] or 0) for row in records)],
            ["support", *(f"{row['support']:.1%}" for row in records)],
        ]
        if records[0]["coefficient"] is None:
            columns[0][1] = ""
        for key, (name, form) in forms.items():
            if records[0][key] is not None:
                columns.append([name, *(_text(row[key], form) for row in records)])
        columns.append(["certified", *("yes" * row["certified"] for row in records)])
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        lines = zip(*aligned, ["rule", *(row["rule"] for row in records)], strict=True)
        return "\n".join([*map("  ".join, lines), *self._remarks()])

    def plot_rules(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        of_class: Any = None,
    ) -> Any:
        """Draw each rule's coefficient, and its mean target on the training and on the held-out rows.

        Parameters
        ----------
        X, y, sample_weight, offset : optional
            Test rows, as for `rules_table`.
        of_class : label, optional
            With more than two classes, the one to draw; the last by default.

        Returns
        -------
        matplotlib.figure.Figure
        """
        (overall, *records), classes = self._records(X, y, sample_weight, offset), self._named_classes()
        if of_class is not None and of_class not in classes:
            raise ValueError(f"of_class must be one of {classes}, not {of_class!r}.")
        output = -1 if of_class is None else classes.index(of_class)

        def values(key: str, rows: Sequence[dict[str, Any]] = records) -> list[float]:
            return [math.nan if row[key] is None else np.atleast_1d(row[key])[output] for row in rows]

        labels = [textwrap.fill(f"{row['rule']} ({row['support']:.1%})", _LABEL_WIDTH) for row in records]
        height = 1.5 + 0.2 * len(labels) * (0.5 + max((label.count("\n") + 1 for label in labels), default=1))
        figure = require("matplotlib.pyplot", "compare").figure(figsize=(11, height), layout="constrained")
        (left, right), places = figure.subplots(1, 2, sharey=True), np.arange(len(records))
        left.barh(
            places, values("coefficient"), color=["C3" if v > 0 else "C0" for v in values("coefficient")]
        )
        left.axvline(0, color="black", linewidth=0.8)
        # Names and categories are the user's text, and not formulas.
        left.set_yticks(places, labels, parse_math=False)
        left.invert_yaxis()
        right.axvline(values("target_mean", [overall])[0], color="grey", linestyle="--", label="all rows")
        right.plot(values("target_mean"), places, "o", color="black", label="training")
        right.plot(values("held_out_target_mean"), places, "x", color="C1", label="held out")
        right.legend()
        suffix = f" of {classes[output]}" if classes else ""
        left.set_xlabel(f"log-odds{suffix}" if classes else "coefficient", parse_math=False)
        right.set_xlabel(self._mean_name() + suffix, parse_math=False)
        figure.suptitle(textwrap.fill(" ".join(self._remarks()), 2 * _LABEL_WIDTH), fontsize="medium")
        return figure

    def _named_classes(self) -> list[Any]:
        """Those that have a coefficient."""
        classes = [] if self._fitted.classes is None else self._fitted.classes.tolist()
        return classes[1:] if len(classes) == 2 else classes

    def _coefficient_name(self) -> str:
        classes = self._named_classes()
        return f"log-odds of {', '.join(map(str, classes))}" if classes else "coefficient"

    def _mean_name(self) -> str:
        return "mean" if self._fitted.classes is None else "rate"


def _figures_of(figures: Figures | None, position: int, prefix: str) -> dict[str, Any]:
    keys = [prefix + key for key in ("rows", "target_mean", "lift")]
    if figures is None or figures.rows[position] < 0:
        return dict.fromkeys(keys)
    means, overall = figures.means[position], figures.means[0]
    lifts = np.divide(means, overall, out=np.full(len(means), np.nan), where=overall != 0)
    shown = (values.item() if len(values) == 1 else tuple(values.tolist()) for values in (means, lifts))
    return dict(zip(keys, (int(figures.rows[position]), *shown), strict=True))


def _text(values: Any, form: str) -> str:
    return "" if values is None else " ".join("" if v != v else form.format(v) for v in np.atleast_1d(values))
