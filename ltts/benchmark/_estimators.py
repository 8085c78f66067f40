"""The estimator registry, ablation presets, and the parser for estimator specifications."""

import ast
import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from ltts._models.baselines import NETWORKS, get_network_class
from ltts.benchmark._adapters import NeuralForecastPeer, StatsForecastPeer
from ltts.benchmark._covariate_peers import Chronos2Peer, LightGBMPeer
from ltts.benchmark._groups import GroupBaselineClassifier


def _instantiate(path: str, /, *args: Any, **parameters: Any) -> Any:
    return pkgutil.resolve_name(path)(*args, **parameters)


def _make_pipeline(perturbation: str = "gaussian", **parameters: Any) -> Any:
    sampler = _instantiate("ltts:PersonalizedOversampler", perturbation=perturbation)
    return _instantiate("ltts:Pipeline", [sampler, _instantiate("ltts:TimeLTClassifier", **parameters)])


def _make_statsforecast_peer(name: str, /, **options: Any) -> Any:
    return StatsForecastPeer(model=pkgutil.resolve_name(f"statsforecast.models:{name}"), options=options)


def _make_neuralforecast_peer(
    name: str, /, lookback: Any = "auto", max_steps: Any = "auto", **options: Any
) -> Any:
    model = pkgutil.resolve_name(f"neuralforecast.models:{name}")
    return NeuralForecastPeer(model=model, lookback=lookback, max_steps=max_steps, options=options)


def _make_chronos2_peer(**parameters: Any) -> Any:
    importlib.import_module("chronos")  # raises before the first run if it is missing
    return Chronos2Peer(**parameters)


def _make_lightgbm_peer(**options: Any) -> Any:
    for module in ("lightgbm", "mlforecast"):
        importlib.import_module(module)
    return LightGBMPeer(options=options)


def _make_aeon_factory(path: str) -> Callable[..., Any]:
    return partial(_instantiate, f"aeon.classification.{path}", class_weight="balanced")


def _make_network_classifier(network: Any, **parameters: Any) -> Any:
    if network in NETWORKS:
        get_network_class(network)  # raises before the first run if its library is missing
    return _instantiate("ltts.baselines:NetworkClassifier", network, **parameters)


def _make_cfamg_pipeline(network: Any = "mlp", **parameters: Any) -> Any:
    sampler = _instantiate("ltts.baselines:CFAMGOversampler")
    sampler.set_params(
        **{name: parameters.pop(name) for name in ("max_epochs", "detach_codes") if name in parameters}
    )
    return _instantiate("ltts:Pipeline", [sampler, _make_network_classifier(network, **parameters)])


def _make_group_baseline(estimator: Any) -> Any:
    is_name = isinstance(estimator, str)
    return GroupBaselineClassifier(_make_estimator(estimator, classifiers=True) if is_name else estimator)


# These names denote forecasters by default, so the classifiers have a suffix.
_CLASSIFIER_NAMES = {name: f"{name}_classifier" for name in ("dlinear", "patchtst", "itransformer")}
_BASELINES = {_CLASSIFIER_NAMES.get(name, name): partial(_make_network_classifier, name) for name in NETWORKS}

ESTIMATORS: dict[str, Callable[..., Any]] = {
    "timelt": partial(_instantiate, "ltts:TimeLTClassifier"),
    "timelt_pipeline": _make_pipeline,
    "minirocket": _make_aeon_factory("convolution_based:MiniRocketClassifier"),
    "multirocket_hydra": _make_aeon_factory("convolution_based:MultiRocketHydraClassifier"),
    "quant": _make_aeon_factory("interval_based:QUANTClassifier"),
    "inceptiontime": partial(
        _instantiate, "sktime.classification.deep_learning:InceptionTimeClassifierTorch"
    ),
    **_BASELINES,
    "cfamg": _make_cfamg_pipeline,
    "network": _make_network_classifier,
    "group_baseline": _make_group_baseline,
    "atm": partial(_instantiate, "ltts:ATMForecaster"),
    "seasonal_naive": partial(_make_statsforecast_peer, "SeasonalNaive"),
    "autoets": partial(_make_statsforecast_peer, "AutoETS"),
    "chronos2": _make_chronos2_peer,
    "lightgbm": _make_lightgbm_peer,
    "nhits": partial(_make_neuralforecast_peer, "NHITS"),
    "patchtst": partial(_make_neuralforecast_peer, "PatchTST"),
    "dlinear": partial(_make_neuralforecast_peer, "DLinear"),
    "itransformer": partial(_make_neuralforecast_peer, "iTransformer"),
}


def _list_ablations(name: str, base_arguments: str, *overrides: str) -> list[str]:
    """Return the specification with `base_arguments`, followed by one for each of `overrides`."""
    arguments = [", ".join(filter(None, [base_arguments, override])) for override in ("", *overrides)]
    return [f"{name}({text})" if text else name for text in arguments]


_NETWORK_ONLY = "kernel_weight=0"  # as in the paper
_COMPONENTS = (
    "alpha=0, beta=0",
    "direction_weight=0",
    "boundary_weight=0",
    "direction_weight=0, boundary_weight=0",
)

PRESETS = {
    "classification_peers": ["minirocket", "multirocket_hydra", "quant"],
    "forecasting_peers": ["seasonal_naive", "autoets", "nhits", "patchtst", "dlinear", "itransformer"],
    "covariate_peers": ["chronos2", "lightgbm"],
    "timelt_baselines": ["cfamg" if name == "mlp" else name for name in _BASELINES],  # CFAMG's classifier
    # TimeLT's figure 5, and its tables 3, 4 and 10
    "timelt_components": _list_ablations("timelt", _NETWORK_ONLY, *_COMPONENTS),
    "timelt_downsampling": _list_ablations("timelt", _NETWORK_ONLY, "downsampling=max", "downsampling=conv"),
    "timelt_backbones": _list_ablations("timelt", _NETWORK_ONLY, "backbone=mlp", "backbone=transformer"),
    "timelt_perturbations": _list_ablations(
        "timelt_pipeline",
        f"{_NETWORK_ONLY}, beta=0",
        *(f"perturbation={kind}" for kind in ("fourier", "warp", "shuffle")),
    ),
    "timelt_full": _list_ablations(
        "timelt",
        "",
        _NETWORK_ONLY,
        "kernel_weight=1",
        "alpha=0",
        *_COMPONENTS,
        "n_scales=1",
        "backbone=None",
    ),
    # ATM's table 3 on the paper's model alone, and the default blend without the component "atm"
    "atm_modules": _list_ablations(
        "atm", "components=['atm']", "tokenizer=False", "str_weight=0", "extractor=False"
    ),
    "atm_body": _list_ablations("atm", "", "body=False"),
}


def make_estimators(*specifications: str, classifiers: bool = False) -> dict[str, Any]:
    """Build estimators from text, keyed by that text.

    A specification is a preset, an estimator's name, or a call of such a name or of an import path.
    Arguments are Python literals, identifiers (read as strings), import paths or further calls.
    With `classifiers`, the names `dlinear`, `patchtst` and `itransformer` are those of the classifiers.

    Examples
    --------
    >>> make_estimators("sklearn.svm.SVC(C=10, kernel=linear)")
    {'sklearn.svm.SVC(C=10, kernel=linear)': SVC(C=10, kernel='linear')}
    """
    texts = [text for name in specifications for text in PRESETS.get(name, [name])]
    return {text: _make_estimator(text, classifiers) for text in texts}


def parse_value(text: str) -> Any:
    """Parse one argument of a specification."""
    try:
        return _evaluate_node(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(
            f"Cannot parse {text!r}: {error.msg}. Expected the form name(a=1, b='text')."
        ) from error


def _make_estimator(text: str, classifiers: bool) -> Any:
    name, parenthesis, arguments = text.partition("(")
    if classifiers:
        name = _CLASSIFIER_NAMES.get(name.strip().lower(), name)
    estimator = parse_value(f"{name}({arguments}" if parenthesis else f"{name}()")
    if not hasattr(estimator, "get_params"):
        raise ValueError(f"{text} is not an estimator: it has no get_params.")
    return estimator


def _evaluate_node(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=function, args=args, keywords=keywords):
            parameters = {str(keyword.arg): _evaluate_node(keyword.value) for keyword in keywords}
            return _call_factory(ast.unparse(function), list(map(_evaluate_node, args)), parameters)
        case ast.List(elts=items):
            return list(map(_evaluate_node, items))
        case ast.Tuple(elts=items):
            return tuple(map(_evaluate_node, items))
        case ast.Name(id=identifier):
            return {"true": True, "false": False}.get(identifier, identifier)
        case ast.Attribute():
            return _import_object(ast.unparse(node))
    try:
        return ast.literal_eval(node)
    except ValueError as error:
        raise ValueError(f"{ast.unparse(node)} is not a literal, an identifier or a call.") from error


def _import_object(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError) as error:
        raise ValueError(f"Cannot import {path}: {error}. Quote it if it is a string.") from error


def _call_factory(name: str, args: list[Any], parameters: dict[str, Any]) -> Any:
    if name.lower() not in ESTIMATORS and "." not in name:
        raise ValueError(f"{name} is unknown; expected an import path or one of {[*ESTIMATORS, *PRESETS]}.")
    try:
        return ESTIMATORS.get(name.lower(), partial(_instantiate, name))(*args, **parameters)
    except ModuleNotFoundError as error:
        hint = " In the checkout, run pip install '.[peers]'." if name.lower() in ESTIMATORS else ""
        raise ValueError(f"{name} needs the module {error.name}.{hint}") from error
    except (AttributeError, ImportError, TypeError) as error:
        raise ValueError(f"Cannot build {name}: {error}") from error
