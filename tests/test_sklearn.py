"""The estimators, beside scikit-learn's own."""

import io
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from envdiff import EnvdiffError
from envdiff.sklearn import Classifier, Regressor

LINEAR = """
table F[name] = columns(T, "x*")
table TF = cross(T, F)
TF.X = unpivot(F)
autodiff T with
  params base, F.W auto(0, 0)
  linear = base + sum(F.W * TF.X)
  penalize ridge * sum(F.W^2)
"""
RIDGE = LINEAR + "  export T.Fitted = linear\n  return (linear - T.Y)^2"
LOGISTIC = LINEAR + "  export T.Fitted = 1 / (1 + exp(-linear))\n  return -loglikelihood.bernoulliLogit(linear, T.Y)"
X = np.random.default_rng(0).normal(size=(60, 3))
Y = X @ [1, -2, 0] + np.random.default_rng(1).normal(size=60)


@parametrize_with_checks([Regressor(RIDGE, scalars={"ridge": 0.1}), Classifier(LOGISTIC, scalars={"ridge": 0.1})])
def test_estimator_check(estimator, check):
    check(estimator)


def test_a_search_in_a_pipeline_agrees_with_ridge():
    def search(estimator, name):
        return GridSearchCV(make_pipeline(StandardScaler(), estimator), {name: [0.1, 30]}, cv=2).fit(X, Y)

    ours, theirs = search(Regressor(RIDGE), "regressor__scalars__ridge"), search(Ridge(), "ridge__alpha")
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    joblib.dump(ours, stream := io.BytesIO())
    assert_allclose(joblib.load(io.BytesIO(stream.getvalue())).predict(X), theirs.predict(X))


def test_the_classifier_agrees_with_logistic_regression():
    labels = np.where(Y > 0, "yes", "no")
    ours, theirs = Classifier(LOGISTIC, scalars={"ridge": 0.5}), LogisticRegression(C=1, tol=1e-12)
    assert_allclose(ours.fit(X, labels).predict_proba(X), theirs.fit(X, labels).predict_proba(X), atol=1e-6)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


BY_STORE = "table S = by T.Store\nautodiff T with\n  params S.A auto\n  export T.Fitted = {}\n  return (S.A - T.Y)^2"


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_keeps_its_texts(frame):
    fitted = Regressor(BY_STORE.format("S.A")).fit(frame({"Store": ["a", "b", "a"]}), [1, 5, 3])
    assert_allclose(fitted.predict(frame({"Store": ["b", "a"]})), [5, 2])


@pytest.mark.parametrize(
    "estimator, message",
    [
        (Regressor(BY_STORE.format("S.A"), output="Fited"), "Did you mean `T.Fitted`"),
        (Regressor(BY_STORE.format("S.A"), scalars={"ridge": 1}), "never uses the scalar `ridge`"),
        (Regressor(BY_STORE.format("T.Y - S.A")), "depends on the target"),
        (Regressor('keep where T.Store == "a"\n' + BY_STORE.format("S.A")), "filters hide"),
    ],
)
def test_mistakes(estimator, message):
    stores = pd.DataFrame({"Store": ["a", "b"]})
    with pytest.raises((EnvdiffError, ValueError), match=message):
        estimator.fit(stores, [1, 2]).predict(stores)


def test_scikit_learn_stays_optional():
    code = "import sys, envdiff; envdiff.run('x = 1'); envdiff.load; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
