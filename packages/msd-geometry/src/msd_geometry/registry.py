"""Named implementations of one interface."""

from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import Generic, TypeVar

from msd_geometry.contracts import InputError

Made = TypeVar("Made")


class Registry(Generic[Made]):
    """An entry is a factory, or its place as "module:name", which is imported only when it is used."""

    def __init__(self, entries: dict[str, str | Callable[..., Made]]) -> None:
        self.entries = entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __setitem__(self, name: str, factory: str | Callable[..., Made]) -> None:
        self.entries[name] = factory

    def __getitem__(self, name: str) -> Callable[..., Made]:
        if name not in self.entries:
            raise InputError(f"{name!r} is not one of {', '.join(self)}")
        entry = self.entries[name]
        return resolve_name(entry) if isinstance(entry, str) else entry
