"""What values and errors look like when they cross a package boundary."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from beartype import beartype
from jaxtyping import jaxtyped
from pydantic import BaseModel, ConfigDict, ValidationError

T = TypeVar("T")


class InputError(ValueError):
    """The user's input cannot be used. The message names the file or option, and the cause."""


class Settings(BaseModel):
    """Frozen settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


@dataclass_transform(frozen_default=True, eq_default=False)
def tensor_record(cls: type[T]) -> type[T]:
    """A frozen dataclass whose dtypes and named axes are checked against each other on construction."""
    return jaxtyped(typechecker=beartype)(dataclass(frozen=True, eq=False)(cls))


def first_problem(error: ValidationError) -> str:
    """One line for a user, such as `frames.3.transform_matrix: Field required`."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]
