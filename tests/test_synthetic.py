"""The synthetic tables have the effects that their docstrings state."""

import numpy as np
import pytest

from ltts.datasets import make_machine_recording, make_store_sales


def test_machine_recording_has_a_harmonic_during_faults():
    recording = make_machine_recording(3, random_state=0)
    assert recording.groupby(["machine", "state"]).size().tolist() == [400, 5600] * 3
    assert set(recording.groupby("machine")["time"].diff().dropna().dt.total_seconds()) == {0.1}
    variances = recording.groupby("state")["vibration"].var()
    assert variances["fault"] - variances["normal"] == pytest.approx(0.6**2 / 2, abs=0.04)


def test_store_sales_follow_promotions_and_prices():
    sales = make_store_sales(3, 3000, random_state=0)
    assert sales.groupby(["region", "store"])["date"].nunique().tolist() == [3000] * 3
    levels = sales.groupby(["store", sales["date"].dt.day_of_week])["units"].transform("mean")
    means = (sales["units"] / levels).groupby([sales["promotion"], sales["price"]]).mean().unstack()
    np.testing.assert_allclose(means / means.loc[0, 5.0], np.outer([1, 1.4], [1.1, 1, 0.9]), rtol=0.02)


@pytest.mark.parametrize("make_table", [make_machine_recording, make_store_sales])
def test_random_state_determines_table(make_table):
    assert make_table(1, 2, random_state=0).equals(make_table(1, 2, random_state=0))
    assert not make_table(1, 2, random_state=0).equals(make_table(1, 2, random_state=1))


@pytest.mark.parametrize("make_table", [make_machine_recording, make_store_sales])
def test_empty_table_raises_value_error(make_table):
    with pytest.raises(ValueError, match=r"'n_(machines|stores)' parameter"):
        make_table(0)
