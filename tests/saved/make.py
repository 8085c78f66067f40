"""Write the fixtures of the current format version: python tests/saved/make.py DIRECTORY.

The fixtures of a released format are never written again.
"""

import sys
from pathlib import Path

import numpy as np
from fixtures import FIXTURES

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    for name, fixture in FIXTURES.items():
        model = fixture.fit_model()
        model.save(output_directory / f"{name}.ltts")
        np.savez_compressed(output_directory / f"{name}.npz", **fixture.compute_outputs(model))
