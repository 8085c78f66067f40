"""The networks that the TimeLT paper compares with, as encoders.

Each is built from `(n_channels, length, width)`, and maps (cases, channels, time) to features of any shape.
MPTSNet also takes the periods of the training cases.
"""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import cast

from torch import Tensor, nn

from ltts._data.cases.cases import CHUNK_VALUES
from ltts._models.baselines.mptsnet import MPTSNet, find_periods
from ltts._models.classification.datasets import LabeledDataset

NETWORKS = {
    "autoformer": "libraries:Autoformer",
    "informer": "libraries:Informer",
    "fedformer": "libraries:FEDformer",
    "pyraformer": "libraries:Pyraformer",
    "segrnn": "libraries:SegRNN",
    "dlinear": "libraries:DLinear",
    "patchtst": "libraries:PatchTST",
    "timexer": "libraries:TimeXer",
    "timemixer": "libraries:TimeMixer",
    "itransformer": "libraries:ITransformer",
    "xpatch": "xpatch:XPatch",
    "timemixerpp": "libraries:TimeMixerPP",
    "patchmlp": "patchmlp:PatchMLP",
    "mptsnet": "mptsnet:MPTSNet",
    "dgmscl": "dgmscl:DGMSCL",
    "mlp": "mlp:MultilayerPerceptron",
}


def get_network_class(name: str) -> Callable[..., nn.Module]:
    """Import and return the class that `NETWORKS` lists under `name`."""
    try:
        with redirect_stdout(sys.stderr):  # PyPOTS prints a banner
            return pkgutil.resolve_name(f"{__name__}.{NETWORKS[name]}")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{name} needs the module {error.name}. In the checkout, run pip install '.[benchmark]'."
        ) from error


def build_network(name: str, data: LabeledDataset, length: int, width: int) -> nn.Module:
    """Return the untrained network `name` for the cases of `data`, padded or cropped to `length` steps."""
    network_class, n_channels = get_network_class(name), data.cases.n_channels
    if network_class is not MPTSNet:
        return network_class(n_channels, length, width)
    batches = data.original_indices.split(max(1, CHUNK_VALUES // (n_channels * length)))
    series_sum = sum(data.cases.read_batch(indices, length)[0].sum((0, 2)) for indices in batches)
    return MPTSNet(n_channels, length, width, find_periods(cast(Tensor, series_sum)))
