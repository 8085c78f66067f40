"""Measure the classifier on new sources, unseen classes and missing channels.

Usage: python benchmarks/deployment.py DATA_DIRECTORY [STUDY ...] [--seeds SEED ...]
Each study prints one JSON line per seed, with its figures in percent.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier
from ltts.benchmark import classification_tasks
from ltts.datasets import Cases, load_classification, make_long_tailed

NETWORK_VARIANTS = {
    "default": {},
    "no augmentation": {"beta": 0},
    "no boundary losses": {"boundary_weight": 0, "direction_weight": 0},
}


def load_dataset(directory, name):
    return load_classification(directory / f"{name}.npz")


def iterate_splits(data, seed, **options):
    return classification_tasks([data], seeds=[seed], **options)[0].iterate_splits()


def score_alarms(name, y, predictions):
    """Class 0 is normal. MIT-BIH's class 4 has 7 test beats, and is left out of the macro-F1."""
    return {
        f"{name}: macro-F1": f1_score(y, predictions, labels=np.unique(y)[:4], average="macro"),
        f"{name}: false alarms": np.mean(predictions[y == 0] != 0),
        f"{name}: sensitivity": np.mean(predictions[y != 0] != 0),
    }


def measure_mitbih(directory, seed):
    ((train, test),) = iterate_splits(load_dataset(directory, "mitbih"), seed, max_train=5000)
    model = TimeLTClassifier(random_state=seed).fit(train.X, train.y, groups=train.groups)
    scores = score_alarms("groups", test.y, model.predict(test.X, test.groups))
    scores |= score_alarms("groups in fit only", test.y, model.predict(test.X))
    model.set_params(max_false_alarm_rate=0.02)
    scores |= score_alarms("max_false_alarm_rate=0.02", test.y, model.predict(test.X, test.groups))
    model = TimeLTClassifier(random_state=seed).fit(train.X, train.y)
    return scores | score_alarms("no groups", test.y, model.predict(test.X))


def measure_daphnet(directory, seed):
    folds = []
    for train, test in iterate_splits(load_dataset(directory, "daphnet"), seed, n_folds=3):
        model = TimeLTClassifier(random_state=seed).fit(train.X, train.y, groups=train.groups)
        folds.append([test.y, model.predict(test.X, test.groups), model.predict(test.X)])
    y, with_groups, without_groups = np.concatenate(folds, axis=1)
    return score_alarms("groups", y, with_groups) | score_alarms("groups in fit only", y, without_groups)


def measure_long_tails(directory, seed):
    scores = {}
    for name in "har", "epilepsy":
        ((train, test),) = iterate_splits(load_dataset(directory, name), seed, imbalance_ratios=[100])
        model = TimeLTClassifier(random_state=seed).fit(train.X, train.y)
        scores[name] = model.score(test.X, test.y)
        if (n_channels := test.X.shape[1]) > 1:
            masks = np.where(np.eye(n_channels, dtype=bool), np.float32("nan"), np.float32(0))
            accuracies = [model.score(test.X + mask[:, None], test.y) for mask in masks]
            scores[f"{name}, worst missing channel"] = min(accuracies)
            scores[f"{name}, mean over missing channels"] = np.mean(accuracies)
        scores[f"{name}, uniform"] = model.set_params(class_prior="uniform").score(test.X, test.y)
    return scores


def measure_ucr(directory, seed):
    scores = {}
    for path in sorted(directory.glob("ucr_*.npz")):
        ((train, test),) = iterate_splits(load_classification(path), seed)
        predictions = TimeLTClassifier(random_state=seed).fit(train.X, train.y).predict(test.X)
        scores[path.stem] = f1_score(test.y, predictions, average="macro")
    return scores | {"mean": np.mean(list(scores.values()))}


def measure_pipeline(directory, seed):
    scores = {}
    for name in "har", "epilepsy":
        ((train, test),) = iterate_splits(load_dataset(directory, name), seed, imbalance_ratios=[100])
        model = Pipeline([PersonalizedOversampler(random_state=seed), TimeLTClassifier(random_state=seed)])
        scores[name] = model.fit(train.X, train.y).score(test.X, test.y)
    return scores


def measure_recordings(directory, seed):
    """Hold out a fifth of Epilepsy's recordings, and draw IR 100 from the others."""
    data = load_dataset(directory, "epilepsy")
    train, test = Cases.concatenate([data.train, data.val, data.test]).hold_out(seed)
    model = TimeLTClassifier(class_prior="uniform", random_state=seed)
    model.fit(*make_long_tailed(train.X, train.y, 100, random_state=seed))
    return {"balanced accuracy": balanced_accuracy_score(test.y, model.predict(test.X))}


def measure_unseen_class(directory, seed):
    """Fit Epilepsy at IR 100 without its first class, the seizures."""
    ((train, test),) = iterate_splits(load_dataset(directory, "epilepsy"), seed, imbalance_ratios=[100])
    seizure = train.y.min()
    train = train.take(np.flatnonzero(train.y != seizure))
    p_values = TimeLTClassifier(random_state=seed).fit(train.X, train.y).score_samples(test.X)
    return {
        "AUC": roc_auc_score(test.y != seizure, p_values),
        "seizures below 0.01": np.mean(p_values[test.y == seizure] < 0.01),
        "others below 0.01": np.mean(p_values[test.y != seizure] < 0.01),
    }


def measure_network_parts(directory, seed):
    """Score the network alone on three folds of left-out training patients, with 2,500 cases at most."""
    scores = {}
    for name, part in ("mitbih", "val"), ("daphnet", "test"):
        splits = list(
            iterate_splits(load_dataset(directory, name), seed, part=part, n_folds=3, max_train=2500)
        )
        for variant, params in NETWORK_VARIANTS.items():
            folds = []
            for train, test in splits:
                model = TimeLTClassifier(kernel_weight=0, random_state=seed, **params).fit(train.X, train.y)
                stride = 1 + len(test) // 4000
                folds.append([test.y[::stride], model.predict(test.X[::stride])])
            scores |= score_alarms(f"{name}, {variant}", *np.concatenate(folds, axis=1))
    return scores


def measure_support_limit(directory, seed):
    """Score the kernel heads on three folds of MIT-BIH's training patients, with and without a limit."""
    splits = list(iterate_splits(load_dataset(directory, "mitbih"), seed, part="val", n_folds=3))
    scores = {}
    for max_support in 4096, 16384:
        folds = []
        for train, test in splits:
            model = TimeLTClassifier(kernel_weight=1, max_support=max_support, random_state=seed)
            model.fit(train.X, train.y, groups=train.groups)
            X = test.X[::2]
            folds.append([test.y[::2], model.predict(X, test.groups[::2]), model.predict(X)])
        y, with_groups, without_groups = np.concatenate(folds, axis=1)
        scores |= score_alarms(f"{max_support}, groups", y, with_groups)
        scores |= score_alarms(f"{max_support}, groups in fit only", y, without_groups)
    return scores


STUDIES = {
    "mitbih": measure_mitbih,
    "daphnet": measure_daphnet,
    "long_tails": measure_long_tails,
    "ucr": measure_ucr,
    "pipeline": measure_pipeline,
    "recordings": measure_recordings,
    "unseen_class": measure_unseen_class,
    "network_parts": measure_network_parts,
    "support_limit": measure_support_limit,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for study in arguments.studies:
        for seed in arguments.seeds:
            scores = STUDIES[study](arguments.data_directory, seed)
            percentages = {name: round(100 * float(value), 2) for name, value in scores.items()}
            print(json.dumps({"study": study, "seed": seed, **percentages}), flush=True)
