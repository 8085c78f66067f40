"""Fit an ensemble's members on a Dask cluster. Give `Client` an address to use other machines."""

import joblib
from distributed import Client
from sktime.datasets import load_osuleaf

from ltts import TimeLTClassifier

if __name__ == "__main__":
    X, y = load_osuleaf("train", return_type="numpy3D")
    with Client(n_workers=2, dashboard_address=None), joblib.parallel_config("dask"):
        model = TimeLTClassifier(n_estimators=4, n_jobs=-1, random_state=0).fit(X, y)
    print(f"Accuracy {model.score(*load_osuleaf('test', return_type='numpy3D')):.3f}")
