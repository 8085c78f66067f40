"""The TimeLT paper's baselines, and any network of your own, trained as TimeLT's network is."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ltts._compat import StrOptions
from ltts._constraints import AUTO, NON_NEGATIVE, POSITIVE
from ltts._data.memory import check_available_memory
from ltts._models.baselines import NETWORKS, build_network
from ltts._models.baselines.adapter import Baseline
from ltts._models.baselines.sizes import MAX_LENGTH, PATCH_LENGTH
from ltts._models.classification.datasets import LabeledDataset
from ltts._models.classification.training import train_classifier
from ltts._training.devices import resolve_device
from ltts._training.distributed import get_world_size
from ltts._training.seeds import fork_seeded_rng
from ltts._training.trainer import RunConfig
from ltts.classification._base import NeuralClassifier, align_fit_arguments
from ltts.sampling._cfamg import CFAMGOversampler

__all__ = ["CFAMGOversampler", "NetworkClassifier"]


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(NeuralClassifier):
    """A network under a linear head, with the inputs and the training of `TimeLTClassifier`'s network.

    Parameters
    ----------
    network : str, torch.nn.Module or callable, default="patchmlp"
        A baseline's name; a module, whose weights a copy starts from; or a class or function that makes a
        module from `(n_channels, length, width)`. It gets scaled float32 cases
        (cases, channels, `length`) without missing values, and returns their features, of any shape.
    width : int, default=32
        The network's hidden size. A baseline takes multiples of 8.
    beta : float, default=0
        TimeLT's oversampling and noise, which `TimeLTClassifier` turns on with 0.5.
    boundary_weight, direction_weight : float, default=0
        TimeLT's boundary losses on the features, which `TimeLTClassifier` turns on with 0.1.
    contrastive_weight : float, default=0
        The weight of the contrastive loss of "dgmscl", which its authors' training script does not use.
        Other networks ignore it.
    class_prior : {"uniform", "auto", "empirical"}, array-like or dict, default="uniform"
        As in `TimeLTClassifier`, but "auto" is always the square root of the class frequencies.
    learning_rate : float or "auto", default="auto"
        The peak learning rate. "auto" is 0.01, but 0.001 for "mptsnet", which diverges at 0.01.
    alpha, noise_scale, max_steps, batch_size
        As in `TimeLTClassifier`.
    check_axis_order, device, mixed_precision, checkpoint_dir, random_state, verbose
        Likewise. `cuda_graph` and torchrun are not supported.

    Attributes
    ----------
    classes_, class_counts_, history_, n_channels_, network_
        As in `TimeLTClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> y = np.repeat(["slow", "fast"], [40, 4])
    >>> X = np.sin(np.where(y == "slow", 0.2, 0.5)[:, None] * np.arange(60))
    >>> module = nn.Sequential(nn.Conv1d(1, 16, 9), nn.ReLU(), nn.AdaptiveMaxPool1d(4))
    >>> NetworkClassifier(module, beta=0.5).fit(X, y).predict(X[-1:]).tolist()
    ['fast']
    """

    network: Any = field(default="patchmlp", kw_only=False)
    class_prior: Any = "uniform"
    alpha: float = 0.1
    beta: float = 0.0
    noise_scale: str = "series"
    width: int = 32
    boundary_weight: float = 0.0
    direction_weight: float = 0.0
    contrastive_weight: float = 0.0
    learning_rate: Any = "auto"
    check_axis_order: bool = True

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **NeuralClassifier._parameter_constraints,
        "network": [StrOptions(set(NETWORKS)), callable],
        "contrastive_weight": [NON_NEGATIVE],
        "learning_rate": [POSITIVE, AUTO],
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        *,
        sample_indices: Any = None,
    ) -> Self:
        """Train the network. The arguments are those of `TimeLTClassifier.fit`."""
        metadata, sample_indices = align_fit_arguments(X, sample_indices, sample_weight=sample_weight)
        with self._fit_context(X, y, metadata, X_val, y_val, sample_indices) as run:
            device = resolve_device(self.device)
            data = self._read_training_set(X, y, metadata, sample_indices).to_device(self.scaling_, device)
            self._fit_network(data, self._build_validation_data(X_val, y_val, device), run)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities (cases, classes) under `class_prior`, in the order of `classes_`."""
        reader = self._make_reader(X)
        likelihoods = reader.apply(lambda _, batch: self.network_(batch.x, batch.sequence_lengths))
        return self._compute_posterior(likelihoods, reader.cases)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each case."""
        class_indices = self._select_classes(self.predict_proba(X))
        return self.classes_[class_indices]

    def embed(self, X: Any) -> np.ndarray:
        """Return the network's features (cases, features), on which the head and the boundary losses act."""
        return self._make_reader(X).apply(
            lambda _, batch: self.network_.neural_classifier.encoder(batch.x, batch.sequence_lengths)
        )

    def _fit_network(
        self, data: LabeledDataset, validation_data: LabeledDataset | None, run: RunConfig
    ) -> None:
        if run.cuda_graph or get_world_size() > 1:  # both require identical steps that use every weight
            raise ValueError("NetworkClassifier works neither with cuda_graph=True nor under torchrun.")
        if run.checkpoint_directory and isinstance(self.network, nn.Module):  # its hash differs by process
            raise ValueError(
                "With checkpoint_dir, network must be a name, a class or a function, not a module."
            )
        training, device = self._make_training_config(data), data.y.device
        if self.learning_rate == "auto":
            training = replace(training, learning_rate=0.001 if self.network == "mptsnet" else 0.01)
        with fork_seeded_rng(run.seed):
            module, length = self._build_module(data)
            example = torch.randn(2, self.n_channels_, length).to(device)
            n_features, case_bytes = _probe_module(module.to(device), example)
            network = Baseline(module, length, n_features, len(self.classes_), self.contrastive_weight).to(
                device
            )
        if device.type == "cpu":
            weight_bytes = sum(weight.nbytes for weight in network.parameters() if weight.requires_grad)
            step_bytes = training.batch_size * case_bytes + 3 * weight_bytes  # a gradient and two moments
            check_available_memory(step_bytes, "A training step", "Lower batch_size or width.")
        generator = torch.Generator(device).manual_seed(run.seed)
        self.history_ = train_classifier(
            network.neural_classifier, training, data, validation_data, generator, run
        )
        self.network_ = network.eval()

    def _build_module(self, data: LabeledDataset) -> tuple[nn.Module, int]:
        """Return the module and its input length."""
        length = data.cases.window_length
        if isinstance(self.network, nn.Module):
            return copy.deepcopy(self.network), length
        if callable(self.network):
            return _call_factory(self.network, self.n_channels_, length, self.width), length
        if self.width % 8:
            raise ValueError(f"width is {self.width}; {self.network} expects a multiple of 8.")
        if length > MAX_LENGTH:
            raise ValueError(
                f"The cases have {length:,} steps; {self.network} expects {MAX_LENGTH:,} at most. "
                "Downsample them, or cut them into windows."
            )
        length += -length % PATCH_LENGTH
        return build_network(self.network, data, length, self.width), length


def _call_factory(factory: Callable[..., Any], *sizes: int) -> nn.Module:
    expected = "expected a torch.nn.Module, or a callable that builds one from (n_channels, length, width)"
    try:
        module = factory(*sizes)
    except TypeError as error:
        raise ValueError(f"network fails on {sizes}: {error}; {expected}.") from error
    if not isinstance(module, nn.Module):
        raise ValueError(f"network made a {type(module).__name__}; {expected}.")
    return module


def _probe_module(module: nn.Module, x: Tensor) -> tuple[int, float]:
    """Return the number of features and the bytes saved for the backward pass, both per case of `x`."""
    saved_bytes: dict[int, int] = {}

    def record_tensor(tensor: Tensor) -> Tensor:
        saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    input_shape = f"(cases, channels, time) = {tuple(x.shape)}"
    try:
        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor),
        ):
            features = module.eval()(x)
    except RuntimeError as error:
        raise ValueError(f"The network fails on float32 {input_shape}: {error}") from error
    if not isinstance(features, Tensor) or features.shape[:1] != x.shape[:1]:
        found = f"the shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features)
        raise ValueError(f"For {input_shape} the network returns {found}; expected one tensor (cases, ...).")
    weight_pointers = {weight.untyped_storage().data_ptr() for weight in module.parameters()}
    return features[0].numel(), sum(
        saved_bytes[pointer] for pointer in saved_bytes.keys() - weight_pointers
    ) / len(x)
