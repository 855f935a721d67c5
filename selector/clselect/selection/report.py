"""Report: the base class of results that are both printable and JSON-serializable."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, field_validator

from clselect.core.text import escape_html
from clselect.plugin.layer_files import parse_layer


class Report(BaseModel):
    """An immutable model. A field named `layer` is deserialized as its operator's class."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings")

    @field_validator("layer", mode="before", check_fields=False)
    @classmethod
    def _parse_layer_field(cls, layer: object) -> object:
        return parse_layer(layer) if isinstance(layer, Mapping) else layer

    def _repr_html_(self) -> str:
        """Return the report for a notebook."""
        return f"<pre>{escape_html(self)}</pre>"
