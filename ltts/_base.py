"""The base class of the classifiers and the forecaster."""

import copy
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from sklearn.base import BaseEstimator
from torch import nn

from ltts._constraints import AUTO, COUNT, POSITIVE
from ltts._training import distributed
from ltts._training.devices import resolve_device, translate_allocation_errors
from ltts._training.planning import plan_run
from ltts._training.seeds import RandomState
from ltts._training.torch_state import register_fork_handler, use_torch_defaults
from ltts._training.trainer import RunConfig
from ltts.persistence import Saveable


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralEstimator(Saveable, BaseEstimator):
    """An estimator whose fitted torch module is `network_`."""

    max_steps: int | Literal["auto"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: float = 0.005
    device: str = "auto"
    mixed_precision: bool = False
    cuda_graph: bool = False
    checkpoint_dir: str | os.PathLike[str] | None = None
    random_state: RandomState = None
    verbose: bool = False

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_steps": [COUNT, AUTO],
        "batch_size": [COUNT, AUTO],
        "learning_rate": [POSITIVE],
        "device": [str],
        "mixed_precision": ["boolean"],
        "cuda_graph": ["boolean"],
        "checkpoint_dir": [str, os.PathLike, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    @contextmanager
    def _fit_context(self, *data: Any) -> Iterator[RunConfig]:
        """Yield the run of a fit on `data`. If the fit raises, the estimator's attributes are restored."""
        self._validate_params()
        run, previous_state = plan_run(self.get_params(), data), dict(vars(self))
        try:
            with use_torch_defaults(), translate_allocation_errors():
                yield run
                for network in _get_fitted_networks(vars(self)).values():
                    distributed.broadcast_state_dict(network)
        except BaseException:
            self.__dict__ = previous_state
            raise
        if run.checkpoint_directory and distributed.is_rank_zero():
            shutil.rmtree(run.checkpoint_directory, ignore_errors=True)

    def __sklearn_is_fitted__(self) -> bool:
        return "network_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with its networks on the CPU, so that the pickle opens on any machine."""
        state = dict(super().__getstate__())
        return state | {
            name: copy.deepcopy(network).cpu() for name, network in _get_fitted_networks(state).items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        register_fork_handler()
        for network in _get_fitted_networks(state).values():
            with suppress(ValueError):  # this machine lacks the device: predict on the CPU
                network.to(resolve_device(self.device))


def _get_fitted_networks(state: Mapping[str, Any]) -> dict[str, nn.Module]:
    return {
        name: value for name, value in state.items() if name.endswith("_") and isinstance(value, nn.Module)
    }
