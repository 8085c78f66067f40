"""Plot every display, and save the figures as classification.png, forecasting.png and planning.png."""

from matplotlib import pyplot
from sktime.datasets import load_airline, load_osuleaf

from ltts import ATMForecaster, PersonalizedOversampler, TimeLTClassifier, inspection
from ltts.datasets import make_long_tailed, make_store_sales


def plot_classification():
    X, y = make_long_tailed(*load_osuleaf("train", return_type="numpy3D"), imbalance_ratio=10, random_state=0)
    X_test, y_test = load_osuleaf("test", return_type="numpy3D")
    sampler, model = PersonalizedOversampler(random_state=0), TimeLTClassifier(random_state=0).fit(X, y)
    figure, axes = pyplot.subplots(2, 3, figsize=(13, 7), layout="constrained")
    inspection.ClassSizeDisplay.from_labels(y, sampler.fit_resample(X, y)[1], ax=axes[0, 0])
    inspection.PerturbationDisplay.from_sampler(sampler, X, y, ax=axes[0, 1])
    inspection.DivergenceDisplay.from_cases(X, y, ax=axes[0, 2])
    inspection.RecallDisplay.from_estimator(model, X_test, y_test, y_train=y, ax=axes[1, 0])
    inspection.EmbeddingDisplay.from_estimator(model, X_test, y_test, ax=axes[1, 1])
    inspection.AttributionDisplay.from_estimator(model, X_test[0], ax=axes[1, 2])
    return figure


def plot_forecasting():
    passengers = load_airline()
    model = ATMForecaster(12, quantiles=[0.05, 0.25, 0.75, 0.95], random_state=0).fit(passengers[:-24])
    figure, axes = pyplot.subplot_mosaic("aab;cde", figsize=(13, 7), layout="constrained")
    inspection.ForecastDisplay.from_estimator(model, passengers, ax=axes["a"])
    inspection.HorizonErrorDisplay.from_backtest(model.backtest(passengers, -24), ax=axes["b"])
    inspection.PatchDisplay.from_estimator(model, ax=axes["c"])
    inspection.ExpertLoadDisplay.from_estimator(model, ax=axes["d"])
    inspection.TrainingCurveDisplay.from_estimator(model, ax=axes["e"])
    return figure


def plot_planning():
    sales = make_store_sales(random_state=0)
    history, plan = sales[sales["date"] < "2024-06-17"], sales[sales["date"] >= "2024-06-17"]
    model = ATMForecaster(
        14, id_column=["region", "store"], future_covariates=["promotion", "price"], random_state=0
    ).fit(history[history["date"] < "2024-05-06"])
    figure, axes = pyplot.subplot_mosaic("aa;bc", figsize=(13, 7), layout="constrained")
    inspection.BacktestDisplay.from_backtest(model.backtest(history, -42, stride=14), ax=axes["a"])
    inspection.ForecastDisplay.from_estimator(
        model, history, future=plan, actual=plan, covariates=["promotion"], ax=axes["b"]
    )
    inspection.ExplanationDisplay.from_estimator(model, history, future=plan, ax=axes["c"])
    return figure


if __name__ == "__main__":
    for plot in plot_classification, plot_forecasting, plot_planning:
        path = f"{plot.__name__.removeprefix('plot_')}.png"
        plot().savefig(path, dpi=80)
        print(f"Wrote {path}")
