"""The seed and the checkpoint directory of one fit, agreed between the ranks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from ltts._training import distributed
from ltts._training.seeds import draw_seed
from ltts._training.trainer import RunConfig
from ltts._version import __version__

_PARAMETERS_WITHOUT_EFFECT = dict.fromkeys(["device", "verbose", "checkpoint_dir"])


def plan_run(parameters: dict[str, Any], data: Any) -> RunConfig:
    """Return the run of a `NeuralEstimator` with `parameters` on `data`.

    Its checkpoint directory is named by a hash of both, so no other fit resumes from it.
    """
    run = RunConfig(
        seed=draw_seed(parameters["random_state"]),
        verbose=parameters["verbose"],
        mixed_precision=parameters["mixed_precision"],
        cuda_graph=parameters["cuda_graph"],
    )
    if parameters["checkpoint_dir"] is None and distributed.get_world_size() == 1:
        return run
    if run.cuda_graph and distributed.get_world_size() > 1:
        raise ValueError("cuda_graph=True does not work under torchrun; expected False.")
    digest = joblib.hash((__version__, parameters | _PARAMETERS_WITHOUT_EFFECT, data), coerce_mmap=True)
    if digest != distributed.broadcast_object(digest):
        raise ValueError(
            "The ranks have different data or parameters; expected the same on each. Give a sampler or a "
            "split that comes before the fit a random_state."
        )
    if parameters["random_state"] is None:  # each rank and each attempt needs the same seed
        run = replace(run, seed=int(digest[:7], 16))
    if parameters["checkpoint_dir"] is None:
        return run
    (parent_directory := Path(parameters["checkpoint_dir"])).mkdir(parents=True, exist_ok=True)
    return replace(run, checkpoint_directory=parent_directory / digest)
