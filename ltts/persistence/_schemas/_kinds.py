"""The kinds of schema. Each converts between an object and the fields of its record.

Building is strict: a record must have exactly the expected fields, so that a default of the running release
never stands in for a value that the file lacks.
"""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch

from ltts.persistence._networks import build_network


@dataclass(frozen=True)
class RecordSchema(ABC):
    """A class that a model file can name. `type_name` is part of the format, and `module_name` is not."""

    type_name: str
    module_name: str

    def import_class(self) -> Any:
        return getattr(import_module(self.module_name), self.type_name)

    @abstractmethod
    def get_fields(self, instance: Any) -> dict[str, Any]:
        """Return the values to store for `instance`."""

    @abstractmethod
    def build_instance(self, fields: dict[str, Any]) -> Any:
        """Invert `get_fields`."""

    def check_names(
        self, names: Collection[str], required: Collection[str], optional: Collection[str] = ()
    ) -> None:
        missing, unknown = {*required} - {*names}, {*names} - {*required, *optional}
        if missing or unknown:
            raise ValueError(
                f"The {self.type_name} record has missing fields {sorted(missing)} and unknown fields "
                f"{sorted(unknown)}."
            )


@dataclass(frozen=True)
class DataclassSchema(RecordSchema):
    """A dataclass, stored as the constructor arguments `field_names`."""

    field_names: Sequence[str]

    def get_fields(self, instance: Any) -> dict[str, Any]:
        return {name: getattr(instance, name) for name in self.field_names}

    def build_instance(self, fields: dict[str, Any]) -> Any:
        self.check_names(fields, self.field_names)
        return self.import_class()(**fields)


@dataclass(frozen=True)
class ConfigSchema(RecordSchema):
    """A model's config. The dataclass exists to be stored, so its declaration is its schema."""

    def get_fields(self, instance: Any) -> dict[str, Any]:
        return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}

    def build_instance(self, fields: dict[str, Any]) -> Any:
        self.check_names(fields, [field.name for field in dataclasses.fields(self.import_class())])
        return self.import_class()(**fields)


@dataclass(frozen=True)
class NetworkSchema(RecordSchema):
    """A torch module that is constructed from its `config` alone, stored with its `state_dict`."""

    def get_fields(self, instance: torch.nn.Module) -> dict[str, Any]:
        state_dict = {key: tensor.cpu().numpy() for key, tensor in instance.state_dict().items()}
        return {"config": instance.config, "state_dict": state_dict}

    def build_instance(self, fields: dict[str, Any]) -> torch.nn.Module:
        self.check_names(fields, ["config", "state_dict"])
        return build_network(self.import_class(), fields["config"], fields["state_dict"])


@dataclass(frozen=True)
class EstimatorSchema(RecordSchema):
    """An estimator, stored as its constructor's `parameters` and its `fitted` attributes.

    `fitted` is empty before `fit`. After it, it has all of `attributes` and any of `optional_attributes`.
    """

    attributes: Sequence[str] = ()
    optional_attributes: Sequence[str] = ()

    def list_parameter_names(self) -> list[str]:
        return list(inspect.signature(self.import_class()).parameters)

    def get_fields(self, instance: Any) -> dict[str, Any]:
        state, names = vars(instance), [*self.attributes, *self.optional_attributes]
        return {
            "parameters": {name: getattr(instance, name) for name in self.list_parameter_names()},
            "fitted": {name: state[name] for name in names if name in state},
        }

    def build_instance(self, fields: dict[str, Any]) -> Any:
        self.check_names(fields, ["parameters", "fitted"])
        self.check_names(fields["parameters"], self.list_parameter_names())
        if fields["fitted"]:
            self.check_names(fields["fitted"], self.attributes, self.optional_attributes)
        estimator = self.import_class()(**fields["parameters"])
        estimator.__setstate__(fields["fitted"])
        return estimator
