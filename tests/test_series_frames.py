"""The forecaster's reading of frames: key columns, other libraries, date formats and categories."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltts import ATMForecaster, load
from ltts._data.series import Schema, build_panel
from ltts._data.series.backends import convert_to_pandas

DAYS = pd.date_range("2024-01-01", periods=44)


def make_forecaster(**params):
    return ATMForecaster(
        **{"horizon": 3, "lookback": 8, "max_steps": 1, "body": False, "random_state": 0} | params
    )


def make_sales():
    frame = pd.MultiIndex.from_product([[7, 12], DAYS], names=["unique_id", "ds"]).to_frame(index=False)
    rng = np.random.default_rng(0)
    return frame.assign(y=rng.normal(50, 5, len(frame)), offer=rng.choice(["none", "sale"], len(frame)))


SALES = make_sales()
HISTORY = SALES[SALES["ds"] < DAYS[41]]


@pytest.fixture(scope="module")
def forecaster():
    return make_forecaster(future_covariates=["offer"], quantiles=[0.1, 0.9]).fit(HISTORY)


@pytest.mark.parametrize("index_names", [[], ["day"], ["store"], ["store", "day"], ["day", "store"]])
def test_id_and_timestamp_may_be_any_column_or_index_level(forecaster, index_names):
    def convert(frame):
        frame = frame.rename(columns={"unique_id": "store", "ds": "day"})
        return frame.set_index(index_names) if index_names else frame

    params = {"id_column": "store", "timestamp_column": "day", "future_covariates": ["offer"]}
    forecast = (
        make_forecaster(quantiles=[0.1, 0.9], **params).fit(convert(HISTORY)).predict(future=convert(SALES))
    )
    assert {name for name in forecast.index.names if name} == set(index_names)
    actual = forecast.reset_index()[["store", "day", "y"]].set_axis(["unique_id", "ds", "y"], axis=1)
    pd.testing.assert_frame_equal(actual, forecaster.predict(future=SALES))


def test_id_column_accepts_several_columns():
    frame = pd.concat([HISTORY.assign(item=item) for item in "ab"]).drop(columns="offer")
    forecast = make_forecaster(id_column=["item", "unique_id"]).fit(frame).predict(horizon=1)
    assert forecast[["item", "unique_id"]].to_numpy().tolist() == [["a", 7], ["a", 12], ["b", 7], ["b", 12]]


def test_later_history_may_have_more_id_levels():
    history = HISTORY.set_index(["unique_id", "ds"])["y"]
    regions = pd.concat({"east": history, "west": history + 1}, names=["region"])
    forecast = make_forecaster().fit(history).predict(regions)
    assert (forecast.index.names, len(forecast)) == (["region", "unique_id", "ds"], 12)


def test_timestamp_column_selects_an_integer_column():
    frame = pd.DataFrame({"y": np.arange(20.0), "year": np.arange(2000, 2020)})[::-1]
    assert make_forecaster(timestamp_column="year").fit(frame).predict()["year"].tolist() == [
        2020,
        2021,
        2022,
    ]


@pytest.mark.parametrize("name", ["id_column", "timestamp_column"])
def test_missing_key_column_raises(name):
    with pytest.raises(ValueError, match=f"{name}=.*'shop'.* is not among the columns"):
        Schema.infer(HISTORY.drop(columns="offer"), **{name: "shop"})


@pytest.mark.parametrize("time_dtype", [pl.Date, pl.Datetime("ns"), pl.Datetime("ms", "Asia/Tokyo")], ids=str)
@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_arrow], ids=["polars", "pyarrow"])
def test_polars_and_pyarrow_frames_round_trip(forecaster, convert, time_dtype, tmp_path):
    history, sales = (convert(pl.from_pandas(frame).cast({"ds": time_dtype})) for frame in (HISTORY, SALES))
    make_forecaster(**forecaster.get_params()).fit(history).save(tmp_path / "model.ltts")
    model = load(tmp_path / "model.ltts")
    forecast = model.predict(future=sales)
    assert type(forecast) is type(model.make_future_frame()) is type(history)
    assert type(model.backtest(sales, -3).to_frame()) is type(history)
    expected = pl.from_pandas(forecaster.predict(future=SALES)).cast({"ds": time_dtype})
    assert pl.DataFrame(forecast).schema == expected.schema
    assert pl.DataFrame(forecast).equals(expected)
    assert pl.DataFrame(model.predict_quantiles(future=sales)).columns[2:] == ["y_q0.1", "y_q0.9"]


@pytest.mark.parametrize("id_dtype", [pl.String, pl.Categorical, pl.Enum(["7", "12"])], ids=str)
def test_polars_future_frame_joins_with_the_input(forecaster, id_dtype):
    history, sales = (
        pl.from_pandas(frame.astype({"unique_id": str})).cast({"unique_id": id_dtype})
        for frame in (HISTORY, SALES)
    )
    model = make_forecaster(**forecaster.get_params()).fit(history)
    future = model.make_future_frame().join(sales, on=["unique_id", "ds"])
    assert model.predict(future=future).equals(model.predict(future=sales))
    assert len(model.predict(history.to_arrow(), future=future)) == 6


def test_polars_input_without_timestamps_is_positional():
    values = np.random.default_rng(0).normal(size=30)
    model = make_forecaster().fit(pl.DataFrame({"y": values[:20]})).update(pl.DataFrame({"y": values[20:]}))
    expected = model.predict(values)
    assert model.predict().equals(pl.DataFrame({"y": expected}))
    assert model.predict(pl.LazyFrame({"y": values})).equals(pl.DataFrame({"y": expected}))
    assert model.predict(pl.Series("y", values)).equals(pl.Series("y", expected), check_names=True)
    assert model.predict([pa.table({"y": values})])[0].equals(pa.table({"y": expected}))


def test_separate_target_beside_a_frame_raises():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(44, 2)), DAYS, ["promotion", "sales"])
    with pytest.raises(ValueError, match="Got y, but the targets are the columns of X"):
        make_forecaster().fit(frame[["promotion"]], frame["sales"])  # both have the values 0 and 1
    expected = make_forecaster().fit(frame).predict()
    pd.testing.assert_frame_equal(make_forecaster().fit(frame, frame["sales"]).predict(), expected)


def test_separate_target_beside_an_array_is_forecast_from_its_rows(tmp_path):
    X = np.random.default_rng(0).integers(2, size=(206, 2)).astype(float)
    y = 10 + 5 * X[:, 0]  # two distinct values, like the labels that scikit-learn's checks pass
    pipeline = make_pipeline(StandardScaler(), make_forecaster()).fit(X[:200], y[:200])
    np.testing.assert_allclose(pipeline.predict(X[200:]), y[200:203], atol=1)
    np.testing.assert_allclose(pipeline.predict(X[200:202]), y[200:202], atol=1)
    assert pipeline.score(X[200:], y[200:]) > -0.2 > pipeline.score(X[200:], 25 - y[200:])

    scaled, model = pipeline[0].transform(X), pipeline[-1].set_params(handle_unknown="ignore")
    expected = model.predict(future=np.full((3, 2), np.nan))
    np.testing.assert_array_equal(pipeline.predict(X[:200]), expected)  # the history, not the future
    model.save(tmp_path / "model.ltts")
    np.testing.assert_array_equal(
        load(tmp_path / "model.ltts").predict(scaled[200:]), pipeline.predict(X[200:])
    )
    with pytest.raises(ValueError, match="needs the rows of X"):
        model.predict()
    with pytest.raises(ValueError, match="Add y to X as a column"):
        model.update(scaled[200:])


def test_rows_out_of_the_order_of_a_year_column_raise():
    newest_first = pd.DataFrame({"Year": range(2020, 2000, -1), "y": np.arange(20.0)})
    with pytest.raises(ValueError, match="Set timestamp_column='Year'"):
        Schema.infer(newest_first)
    with pytest.raises(ValueError, match="sort the rows"):
        Schema.infer(pd.DataFrame({"year": [2021, 2021, 2020, 2020], "half": [2, 1, 2, 1], "y": 1.0}))
    assert Schema.infer(newest_first, timestamp_column="Year")[1].data[-1].tolist() == [0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", np.arange(60)),
        ("Week No", np.arange(60) % 52 + 1),
        ("month", (np.arange(12) + 6) % 12 + 1),
        ("day", pd.bdate_range("2024", periods=60).day_of_year),
        ("Datum", pd.date_range("2024", periods=60).strftime("%Y%m%d").astype(int)),
        ("Monat", pd.period_range("2019", periods=60, freq="M").strftime("%Y%m").astype(int)),
    ],
)
def test_newest_first_integer_timestamps_raise(name, values):
    frame = pd.DataFrame({name: values, "days_to_failure": np.arange(len(values))[::-1]})
    with pytest.raises(ValueError, match=f"timestamp_column='{name}'"):
        Schema.infer(frame[::-1].reset_index(drop=True))
    assert Schema.infer(frame)[1].data[-1, -1] == 0


def test_unsorted_integer_index_raises_unless_it_is_named():
    series = pd.Series(np.arange(10.0))[::-1]
    with pytest.raises(ValueError, match=r"sort_index\(\).*reset_index"):
        Schema.infer(series)
    np.testing.assert_array_equal(Schema.infer(series.rename_axis("step"))[1].data[:, 0], np.arange(10))


@pytest.mark.parametrize(
    "date_format",
    ["%YQ%q", "%Y-Q%q", "q%q %Y", "%b %Y", "%B-%Y", "%Y %b", "%m/%Y", "%YM%m", "%Y-%m"],
)
def test_quarter_and_month_strings_are_parsed(date_format):
    periods = pd.period_range("2021", periods=12, freq="Q" if "%q" in date_format else "M")
    _, table = Schema.infer(pd.DataFrame({"period": periods.strftime(date_format), "y": 1.0}))
    assert table.decode_timestamps(table.times).tolist() == periods.to_timestamp().tolist()


def test_daily_strings_with_changing_utc_offsets_are_local_dates():
    days = pd.date_range("2024-03-20", periods=21, tz="Europe/Berlin")
    frame = pd.DataFrame({"day": days.astype(str), "y": np.arange(21.0)})
    forecast = make_forecaster().fit(frame[:20]).update(frame[20:]).predict()
    assert forecast["day"].tolist() == pd.date_range("2024-04-10", periods=3).tolist()


def test_later_input_reuses_the_fitted_date_format():
    frame = pd.DataFrame({"day": DAYS.strftime("%d/%m/%Y"), "y": np.sin(np.arange(44.0))})
    model = make_forecaster().fit(frame[:31])
    assert model.backtest(frame, "03/02/2024").origins[0] == pd.Timestamp("2024-02-03")
    assert model.update(frame[31:33]).predict()["day"][0] == pd.Timestamp("2024-02-03")
    assert model.update(pd.DataFrame({"day": ["2024-02-03"], "y": 0.0})).predict()["day"][0].day == 4


def make_category_frame(category_count):
    return pd.DataFrame({"y": 1.0, "event": [f"event {index}" for index in range(category_count)]})


def test_every_category_has_its_own_feature():
    features = build_panel(*Schema.infer(make_category_frame(200), future=["event"])).future
    assert len(np.unique(features, axis=0)) == features.shape[1] == 200


def test_too_many_categories_need_max_categories():
    frame = make_category_frame(300)
    with pytest.raises(ValueError, match=r"'event' has 300 categories.*max_categories"):
        Schema.infer(frame, future=["event"])
    schema, table = Schema.infer(frame, future=["event"], max_categories=10)
    assert build_panel(schema, table).future.sum(axis=0).tolist() == [1] * 10
    schema.check_categories(table, frame)  # merged categories are not unknown


def test_covariate_that_is_empty_in_fit_is_ignored(forecaster):
    model = make_forecaster(**forecaster.get_params() | {"future_covariates": ["markdown", "offer"]})
    forecast = model.fit(HISTORY.assign(markdown=np.nan)).predict(future=SALES.assign(markdown=5.0))
    pd.testing.assert_frame_equal(forecast, forecaster.predict(future=SALES))


def make_export(values):
    index = pd.MultiIndex.from_product([range(len(values)), pd.date_range("2024", periods=values.shape[1])])
    return pd.Series(values.ravel(), index, float)


@pytest.mark.parametrize(
    "draw_sales",
    [
        lambda rng, size: rng.poisson(0.3, size),
        lambda rng, size: rng.poisson(2.5, size),
        lambda rng, size: 4.99 * rng.poisson(1, size),
        lambda rng, size: rng.lognormal(3, 1, size) * (rng.random(size) < 0.4),
    ],
    ids=["sparse counts", "dense counts", "revenue", "lumpy revenue"],
)
def test_export_without_zero_rows_needs_missing_rows(draw_sales):
    values = draw_sales(np.random.default_rng(0), (4, 100))
    values[:, 0] = values[0, -1] = values.max()
    complete = make_export(values)
    export = complete[complete > 0]
    with pytest.raises(ValueError, match="missing_rows='zero'"):
        Schema.infer(export)
    np.testing.assert_array_equal(
        build_panel(*Schema.infer(export, missing_rows="zero")).values[:, 0], complete
    )
    assert np.isnan(build_panel(*Schema.infer(export, missing_rows="nan")).values).any()


@pytest.mark.parametrize(
    "draw_values",
    [
        lambda rng, size: rng.normal(100, 10, size),
        lambda rng, size: rng.poisson(40, size),
        lambda rng, size: rng.poisson(0.5, size),
        lambda rng, size: rng.normal(size=size),
    ],
    ids=["positive", "large counts", "counts with zeros", "signed"],
)
def test_missing_rows_of_other_series_are_nan(draw_values):
    series = make_export(draw_values(np.random.default_rng(0), (4, 100))).sample(frac=0.6, random_state=0)
    assert np.count_nonzero(~np.isnan(build_panel(*Schema.infer(series)).values)) == len(series)


def test_zero_rows_are_inserted_by_update_and_keep_stored_values():
    complete = make_export(np.tile([[2, 0, 0, 1, 3], [1, 1, 0, 0, 0]], 6))
    export, days = complete[complete > 0], complete[complete > 0].index.get_level_values(1)
    model = make_forecaster(missing_rows="zero").fit(export[days < "2024-01-25"])
    model.update(export[(days >= "2024-01-25") | (days == "2024-01-21")])
    pd.testing.assert_series_equal(model.predict(), model.predict(complete))


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table], ids=["polars", "pyarrow"])
def test_long_text_columns_convert_without_change(make_frame):
    texts = [f"item {index % 7}" for index in range(6000)]
    source = make_frame({"id": texts, "note": [None, *texts[1:]]})
    frame, backend = convert_to_pandas(source)
    assert frame["id"].tolist() == texts
    assert backend.convert_from_pandas(frame).equals(source)
