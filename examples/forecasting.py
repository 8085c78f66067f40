"""ATMForecaster on one series with intervals, then on a panel of stores with covariates."""

from sktime.datasets import load_airline

from ltts import ATMForecaster
from ltts.datasets import make_store_sales


def forecast_single_series():
    passengers = load_airline()
    forecaster = ATMForecaster(horizon=12, quantiles=[0.1, 0.9], random_state=0).fit(passengers[:-24])

    rows = forecaster.backtest(passengers, start=-24).to_frame()
    print(
        f"Mean absolute error over the last two years: {(rows['forecast'] - rows['actual']).abs().mean():.1f}"
    )
    print(f"Inside the 80% interval: {rows['actual'].between(rows['q0.1'], rows['q0.9']).mean():.0%}\n")

    forecaster.update(passengers[-24:])
    print(forecaster.predict_quantiles().assign(forecast=forecaster.predict()).round(), end="\n\n")


def forecast_panel():
    sales = make_store_sales(n_stores=20, random_state=0)
    history, next_week = sales[sales["date"] < "2024-06-24"], sales[sales["date"] >= "2024-06-24"]
    forecaster = ATMForecaster(
        horizon=7,
        id_column="store",
        future_covariates=["promotion", "price"],
        static_covariates=["region"],
        random_state=0,
    ).fit(history)
    forecast = forecaster.predict(future=next_week.drop(columns="units"))
    rows = next_week.merge(forecast.rename(columns={"units": "forecast"}), on=["store", "date"])
    print(rows.head(14))
    print(f"Mean absolute error over next week: {(rows['forecast'] - rows['units']).abs().mean():.1f}")


if __name__ == "__main__":
    forecast_single_series()
    forecast_panel()
