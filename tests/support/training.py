from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.keras.dialects.compile_config import read_training_spec
from kcc.compiler.keras.stored import StoredModel


def compiled_with(version="3.3.0", **config):
    """What the front end makes of this compile config."""
    stored = StoredModel("model", "", {}, None, keras_version=version, compile_config=config)
    return ModelInfo(training=read_training_spec(stored))
