"""What a user can ask of a generator."""

from collections.abc import Sequence
from typing import Literal

from msd_geometry import InputError
from msd_model.sampling import SamplerSettings


class GeneratorSettings(SamplerSettings):
    """The options of `msd sample` with the same names."""

    model: str = "patches"
    base: str | None = None
    fast: bool = False
    routing: float | None = None
    fp8: bool = False
    self_correct: bool | None = None
    restore_detail: bool = False
    write_back: Literal["model", "geometry", "off"] = "model"

    @property
    def sampler(self) -> SamplerSettings:
        return SamplerSettings(**self.model_dump(include=set(SamplerSettings.model_fields)))

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Options that do not apply are never ignored."""
        for name in names:
            if getattr(self, name) not in (None, False):
                raise InputError(f"--{name.replace('_', '-')}: {reason}")
