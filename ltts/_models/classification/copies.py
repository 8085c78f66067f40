"""Detecting the cases that an oversampler derived from others, in data of any order.

A leave-one-out score is too optimistic if a copy of the left-out case remains, and noisy copies teach a
kernel that noise indicates a rare class. Three kinds of copy are recognized from a case's nearest neighbors
in its class: a duplicate, a case plus independent noise, and a point between two cases (SMOTE).
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltts._data.cases.cases import CaseCollection
from ltts._models.classification.scaling import Scaling

SKETCH_SIZE = 256
N_NEIGHBORS = 32
N_PROBES = 64  # cases that decide whether a class is searched
MIN_COPY_FRACTION = 0.25  # of a class
MIN_CLASS_SIZE = 6  # for the tests on neighbors
MAX_CLASS_SIZE = 50_000  # the search is quadratic in the size of an oversampled class
MIN_VALUE_COUNT = 16  # in fewer dimensions, original cases are orthogonal or collinear by chance
MAX_NOISE_LEVEL = 0.35  # in standard deviations of the source
MAX_RMS_COSINE, MAX_COSINE = 0.2, 0.55  # between the noise and the directions to other cases
MAX_INTERPOLATION_COSINE = -1 + 1e-5
N_INTERPOLATION_PASSES = 4  # other copies can hide the end points of an interpolation


class _ClassSketch:
    """The cases of one class in `SKETCH_SIZE` dimensions. A count sketch preserves distances and angles."""

    def __init__(self, cases: CaseCollection, indices: np.ndarray, scaling: Scaling) -> None:
        max_value_count = cases.n_channels * int(cases.stored_lengths[indices].max())
        signs = torch.randint(2, [max_value_count], generator=torch.Generator().manual_seed(0)) * 2.0 - 1
        size = min(SKETCH_SIZE, max_value_count)
        self.points = torch.empty(len(indices), size)
        self.energies, self.roughness = torch.empty(2, len(indices))
        for batch in scaling.iterate_batches(cases, indices):
            is_observed = (torch.arange(batch.values.shape[1]) < batch.lengths[:, None])[..., None]
            x = batch.values * is_observed
            values = x.flatten(1) * signs[: x[0].numel()]
            values = F.pad(values, (0, -values.shape[1] % size))
            self.points[batch.positions] = values.unflatten(1, (-1, size)).sum(1)
            mean = x.sum(1, keepdim=True) / batch.lengths[:, None, None]
            self.energies[batch.positions] = ((x - mean) * is_observed).square().sum((1, 2))
            self.roughness[batch.positions] = batch.values.diff(n=2, dim=1).square().sum((1, 2))
        self.points -= self.points.median(0).values

    def find_distinct(self) -> Tensor:
        """Return the index of the first occurrence of each point."""
        rows = self.points.numpy().view(f"V{4 * self.points.shape[1]}")
        return torch.from_numpy(np.sort(np.unique(rows, return_index=True)[1]))

    def find_neighbors(self, queries: Tensor, candidates: Tensor, count: int) -> Tensor:
        """Return the indices (queries, `count`) of the nearest `candidates`, nearest first."""
        references = self.points[candidates].double()
        chunks = self.points[queries].double().split(1 + 2**22 // len(candidates))
        nearest = [torch.cdist(chunk, references).topk(count, largest=False).indices for chunk in chunks]
        return candidates[torch.cat(nearest)]

    def _iterate_neighborhoods(self, queries: Tensor, candidates: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield, in chunks, each query's nearest other candidate and its offsets to the nearest ones."""
        for chunk in queries.split(512):
            neighbors = self.find_neighbors(chunk, candidates, min(N_NEIGHBORS + 1, len(candidates)))[:, 1:]
            yield neighbors[:, 0], self.points[neighbors] - self.points[chunk, None]

    def detect_interpolations(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return whether each query lies between two of the other `candidates`."""
        min_cosines = []
        for _, offsets in self._iterate_neighborhoods(queries, candidates):
            directions = F.normalize(offsets, dim=2)
            min_cosines.append((directions @ directions.mT).amin((1, 2)))
        return torch.cat(min_cosines) < MAX_INTERPOLATION_COSINE

    def detect_noisy_copies(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return whether each query is its nearest neighbor among the `candidates` plus independent noise.

        Such noise is orthogonal to the directions from its source to every other case.
        """
        sources, results = torch.arange(len(self.points)), []
        for nearest, offsets in self._iterate_neighborhoods(queries, candidates):
            noise = offsets[:, :1]
            cosines = F.normalize(offsets[:, 1:] - noise, dim=2) @ F.normalize(noise, dim=2).mT
            is_orthogonal = cosines.square().mean((1, 2)).sqrt() < MAX_RMS_COSINE
            is_orthogonal &= cosines.abs().amax((1, 2)) < MAX_COSINE
            is_near = noise.square().sum((1, 2)) < MAX_NOISE_LEVEL**2 * self.energies[nearest]
            results.append(nearest.where(is_orthogonal & is_near, -1))
        sources[queries] = torch.cat(results)
        # A source and its only copy pass the test in both directions, but noise makes the copy rougher.
        is_mutual = sources[sources[queries]] == queries
        is_smoother = self.roughness[queries] <= self.roughness[sources[queries]]
        return (sources[queries] >= 0) & ~(is_mutual & is_smoother)


def _find_originals(sketch: _ClassSketch) -> Tensor | None:
    """Return the indices of the original cases, or None if the class does not appear to be oversampled."""
    originals = sketch.find_distinct()
    if len(originals) >= MIN_CLASS_SIZE and sketch.points.shape[1] >= MIN_VALUE_COUNT:
        probes = originals[:: 1 + len(originals) // N_PROBES]
        if sketch.detect_interpolations(probes, originals).float().mean() >= MIN_COPY_FRACTION:
            for _ in range(N_INTERPOLATION_PASSES):
                originals = originals[~sketch.detect_interpolations(originals, originals)]
        elif sketch.detect_noisy_copies(probes, originals).float().mean() >= MIN_COPY_FRACTION:
            originals = originals[~sketch.detect_noisy_copies(originals, originals)]
    return originals if len(originals) <= (1 - MIN_COPY_FRACTION) * len(sketch.points) else None


def detect_copies(cases: CaseCollection, indices: np.ndarray, y: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Return whether each case is a copy. Only those at `indices` are compared; `y` has all class indices."""
    is_copy = np.zeros(len(cases), bool)
    class_sizes = np.bincount(y[indices])
    max_original_size = 0
    for label in np.flatnonzero(class_sizes):
        members = indices[y[indices] == label]
        is_searched = 2 <= len(members) <= MAX_CLASS_SIZE
        originals = _find_originals(_ClassSketch(cases, members, scaling)) if is_searched else None
        if originals is None:
            max_original_size = max(max_original_size, len(members))
        else:
            is_copy[np.delete(members, originals.numpy())] = True
    # Oversampling makes no class larger than the largest original one, so repeats there are part of the data.
    is_copy[indices] &= class_sizes[y[indices]] <= max_original_size
    return is_copy


def find_sources(cases: CaseCollection, y: np.ndarray, n_originals: int, scaling: Scaling) -> np.ndarray:
    """Return, for each case, the nearest case of its class among the first `n_originals`."""
    sources = np.arange(len(cases))
    for label in np.unique(y[n_originals:]):
        members = np.flatnonzero(y == label)
        originals, copies = torch.arange(len(members)).tensor_split([int((members < n_originals).sum())])
        nearest = _ClassSketch(cases, members, scaling).find_neighbors(copies, originals, 1)
        sources[members[copies.numpy()]] = members[nearest[:, 0].numpy()]
    return sources
