"""The bases of KerasHub's models: functional ones, whose configs hold only their arguments."""

from __future__ import annotations

from typing import Any

from kcc.compiler.errors import printable
from kcc.compiler.keras.model import brief
from kcc.compiler.keras.source.libraries.base import Definition, one_of
from kcc.compiler.keras.source.models.classes import Model
from kcc.compiler.keras.source.models.inputs import new_input
from kcc.compiler.keras.source.script.unknown import Origin, Unknown
from kcc.compiler.keras.source.standins.session import current

_CONVERTER_KEYS = ("image_size", "scale", "offset")
_LAST = "channels_last"


class Backbone(Model, Definition):
    def get_config(self) -> Any:
        """Having one tells kcc that a file holds the arguments that were passed."""
        return super().get_config()

    @classmethod
    def from_preset(cls, *args: Any, **kwargs: Any) -> Unknown:
        advice = "save the whole model as .keras, or give kcc the preset's folder"
        return Unknown(Origin(f"{cls.__name__}.from_preset")._replace(advice=advice))


class Task(Backbone):
    """A backbone with a head. Keras runs its preprocessor in `predict`, outside the graph."""

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        preprocessor: Any,
        compile: bool = True,
        head_dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs, outputs, **kwargs)
        if isinstance(preprocessor, dict):
            self._kcc.warnings.append(
                f"{self.name!r} has a {brief(preprocessor['class_name'])}, which Keras runs in "
                "predict() and kcc leaves out, as a call of the model does; give the compiled "
                f"model what that returns{_image_steps(preprocessor['config'])}"
            )


def image_input(shape: Any, data_format: str | None, name: str | None = None) -> Any:
    """No config records the data format. With channels first, the weights then do not fit."""
    one_of("data_format", data_format or current().image_format or _LAST, _LAST)
    return new_input(shape, name=name)


def _image_steps(preprocessor: dict[str, Any]) -> str:
    converter = (preprocessor.get("image_converter") or {}).get("config", preprocessor)
    steps = [f"{key}={converter[key]}" for key in _CONVERTER_KEYS if converter.get(key)]
    return printable(f" ({', '.join(steps)[:300]})") if steps else ""
