"""How a view is declared."""

from dataclasses import dataclass
from typing import Literal

Engine = Literal["duckdb", "spark"]

_SECONDS = {"duckdb": "epoch", "spark": "unix_seconds"}


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    template: str

    def query(self, engine: Engine) -> str:
        return self.template.replace("SECONDS(", f"{_SECONDS[engine]}(")
