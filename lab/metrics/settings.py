"""The settings of the score."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from ..errors import InputError
from ..io.documents import Schema

_NotNegative = Annotated[float, Field(ge=0, strict=True)]
_Positive = Annotated[float, Field(gt=0, strict=True)]
_Weights = tuple[_NotNegative, _NotNegative, _NotNegative]


class MetricSettings(Schema):
    """The official scorer's keywords, with the values that Kaggle passes."""

    combine_weights: _Weights = (0.3, 0.35, 0.35)
    """Of TopoScore, SurfaceDice and VoiScore; renormalised to sum 1."""
    dims: tuple[Annotated[int, Field(ge=0, le=2, strict=True)], ...] = (0, 1, 2)
    topo_weights: _Weights = (0.34, 0.33, 0.33)
    surface_tolerance: _NotNegative = 2.0
    spacing: tuple[_Positive, _Positive, _Positive] = (1.0, 1.0, 1.0)
    voi_connectivity: Literal[6, 18, 26] = 26
    voi_transform: Literal["one_over_one_plus", "exp"] = "one_over_one_plus"
    voi_alpha: _NotNegative = 0.3
    ignore_label: pydantic.StrictInt | None = 2

    @pydantic.field_validator("combine_weights")
    @classmethod
    def _some_weight(cls, weights: tuple[float, ...]) -> tuple[float, ...]:
        if not any(weights):
            raise ValueError("at least one weight must be above 0")
        return weights

    @pydantic.field_validator("dims")
    @classmethod
    def _each_once(cls, dims: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(dims)))

    @classmethod
    def of(cls, **settings: Any) -> "MetricSettings":
        """Settings from keywords, as Python callers give them."""
        if settings.get("topo_weights", ()) is None:
            del settings["topo_weights"]
        elif isinstance(weights := settings.get("topo_weights"), dict):
            settings["topo_weights"] = [weights.get(k, default) for k, default in enumerate(cls().topo_weights)]
        try:
            return cls(**settings)
        except pydantic.ValidationError as failure:
            problems = [
                f"{error['loc'][0] if error['loc'] else 'metric'}: {error.get('ctx', {}).get('error', error['msg'])}"
                for error in failure.errors()
            ]
            raise InputError("; ".join(problems)) from None
