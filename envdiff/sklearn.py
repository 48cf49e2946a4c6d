"""A script as a scikit-learn estimator, for `Pipeline`, `GridSearchCV` and `joblib`. It needs `envdiff[sklearn]`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import Array
from envdiff.interfaces import api


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        script: str,
        table: str = "T",
        target: str = "Y",
        output: str = "Fitted",
        scalars: Mapping[str, Any] | None = None,
        tables: Mapping[str, Any] | None = None,
        data: str | None = None,
        seed: int = 0,
    ) -> None:
        """The script gets X as `table`, with y as its column `target`, and exports the column `output` of that table.

        The columns of a plain array are named x0, x1 and so on. `tables` are further inputs, to fit and to predict.
        """
        self.script, self.table, self.target, self.output = script, table, target, output
        self.scalars, self.tables, self.data, self.seed = scalars, tables, data, seed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Each scalar is also a parameter of its own, such as `scalars__ridge`."""
        scalars = self.scalars if deep and isinstance(self.scalars, Mapping) else {}
        return super().get_params(deep) | {f"scalars__{name}": value for name, value in scalars.items()}

    def set_params(self, **parameters: Any) -> Self:
        nested = {name: parameters.pop(name) for name in list(parameters) if name.startswith("scalars__")}
        super().set_params(**parameters)
        if nested:
            self.scalars = {**(self.scalars or {}), **{name.partition("__")[2]: each for name, each in nested.items()}}
        return self

    def _columns(self, X: Any, is_fit: bool) -> dict[str, Any]:
        """A frame keeps its names and types, so the script may use its texts and dates."""
        names = list(getattr(X, "columns", ()))
        if names and all(isinstance(name, str) for name in names):
            validate_data(self, X, reset=is_fit, skip_check_array=True)
            return {name: X[name] for name in names}
        values = validate_data(self, X, reset=is_fit, dtype=np.float64)
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(values.shape[1])])
        return dict(zip(names, values.T, strict=True))

    def _target(self, X: Any, y: Any, dtype: Any) -> Array:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
        check_consistent_length(X, y)
        return y

    def _fit(self, columns: dict[str, Any], y: Array) -> Self:
        if self.target.lower() in map(str.lower, columns):
            raise ValueError(f"X has a column named like the target, `{self.target}`. Drop it, or set `target`.")
        program, scalars = api.compile(self.script), self.scalars or {}
        for name in (name for name in scalars if name.lower() not in program.names):
            raise ValueError(f"The script never uses the scalar `{name}`.{suggest(name, program.names.values())}")
        inputs = {**scalars, **(self.tables or {}), self.table: columns | {self.target: y}}
        result = program.run(inputs=inputs, data=self.data, seed=self.seed)
        model = result.model()
        if self._output.lower() not in map(str.lower, model.exports):
            raise EnvdiffError(f"The script does not export `{self._output}`.{suggest(self._output, model.exports)}")
        needs = {table.lower(): map(str.lower, names) for table, names in model.needs.items()}
        if self.target.lower() in needs.get(self.table.lower(), ()):
            raise EnvdiffError(f"An export depends on the target, `{self.target}`, which new lines do not have.")
        self.model_, self.fits_ = model, result.fits
        return self

    @property
    def _output(self) -> str:
        return f"{self.table}.{self.output}"

    def _predict(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        columns = self._columns(X, is_fit=False)
        scores = self.model_.scores({"inputs": {**(self.tables or {}), self.table: columns}, "data": self.data})
        for message in scores.warnings:  # a result for each line is all that scikit-learn can take
            raise EnvdiffError(message)
        return self.model_.result_of(scores)[self._output]


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts a number. After `fit`, `model_` is the stored model and `fits_` has each block's summary."""

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(self._columns(X, is_fit=True), self._target(X, y, np.float64))

    def predict(self, X: Any) -> Array:
        return self._predict(X)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Of two classes. The target is a boolean, true for `classes_[1]`, and the script exports its probability."""

    def fit(self, X: Any, y: Any) -> Self:
        columns, y = self._columns(X, is_fit=True), self._target(X, y, None)
        check_classification_targets(y)
        if type_of_target(y, input_name="y") != "binary":
            raise ValueError("Only binary classification is supported. For more classes, use OneVsRestClassifier.")
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs two classes, but y has only one class.")
        return self._fit(columns, y == self.classes_[1])

    def predict_proba(self, X: Any) -> Array:
        probability = self._predict(X)
        if ((probability < 0) | (probability > 1)).any():
            raise EnvdiffError(f"`{self._output}` must be a probability, but it goes outside 0 to 1.")
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> Array:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
