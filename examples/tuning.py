"""Tune the pipeline and the forecaster with GridSearchCV, in two processes."""

from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sktime.datasets import load_airline, load_italy_power_demand

from ltts import ATMForecaster, PersonalizedOversampler, Pipeline, TimeLTClassifier
from ltts.datasets import make_long_tailed

if __name__ == "__main__":
    X, y = make_long_tailed(*load_italy_power_demand(return_type="numpy3D"), 20, random_state=0)
    model = Pipeline([PersonalizedOversampler(random_state=0), TimeLTClassifier(random_state=0)])
    grid = {"personalizedoversampler__beta": [0.4, 0.6], "timeltclassifier__n_scales": [2, 3]}
    search = GridSearchCV(model, grid, scoring="balanced_accuracy", cv=3, n_jobs=2).fit(X, y)
    print(search.best_params_, f"balanced accuracy {search.best_score_:.3f}")

    forecaster = ATMForecaster(horizon=12, random_state=0)
    search = GridSearchCV(forecaster, {"lookback": [12, 24]}, cv=TimeSeriesSplit(3, test_size=24), n_jobs=2)
    print(search.fit(load_airline()).best_params_, f"scaled squared error {-search.best_score_:.3f}")
