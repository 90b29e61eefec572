"""The options of a command, grouped by the code that uses them."""

import string
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

INDEX_SUFFIX = ".stnn"


def get_group_roles(roles: Iterable[str]) -> list[str]:
    return [role for role in roles if role.startswith("group")]


def get_option_name(role: str) -> str:
    """The option that names the column of `role`, without its dashes."""
    return role.rstrip(string.digits)


class _Options:
    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Build this group from a command's options."""
        names = {field.name for field in fields(cls)}  # type: ignore[arg-type]
        return cls(**{name: value for name, value in options.items() if name in names and value is not None})


@dataclass(frozen=True)
class ReadOptions(_Options):
    """Options for reading input files. None means that the value is detected."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    quotes: bool | None = None
    skip_rows: int | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: str = "error"
    threads: int | None = None

    @property
    def drops_rows(self) -> bool:
        return self.missing == "drop"


@dataclass(frozen=True)
class ModelOptions(_Options):
    """Options for building the model. A saved index fixes all except `device`."""

    id: str | None = None
    target: str | None = None
    group: tuple[str, ...] = ()
    labels: Path | None = None
    columns: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    scale: bool | None = None
    task: str | None = None
    metric: str | None = None
    p: float | None = None
    algorithm: str | None = None
    device: str | None = None

    @property
    def roles(self) -> dict[str, str]:
        """The label columns by role: id, target, group, group2 and so on."""
        groups = {f"group{index + 1 if index else ''}": name for index, name in enumerate(dict.fromkeys(self.group))}
        named = {"id": self.id, "target": self.target, **groups}
        return {role: name for role, name in named.items() if name is not None}


@dataclass(frozen=True)
class QueryOptions(_Options):
    """The query file and the search options."""

    query: Path | None = None
    query_labels: Path | None = None
    k: int = 5
    radius: float | None = None
    max_distance: float | None = None
    match: str | None = None
    weights: str | None = None
    max_k: int | None = None
    plot: Path | None = None
