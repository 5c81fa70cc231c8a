"""Whether a file that is about to be replaced holds a Keras model, or a part of one."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from kcc.compiler.errors import KccError
from kcc.compiler.keras.containers import sniff
from kcc.compiler.keras.containers.blob import Blob
from kcc.compiler.keras.containers.folders import LocalFolder
from kcc.compiler.keras.containers.formats import read_folder
from kcc.compiler.keras.containers.sniff import Kind
from kcc.compiler.keras.containers.text import decode

_KERAS_KEY = r"""\b(class_name|weight_map|modelTopology)\\?["']?\s*:"""
_NPZ = rb"PK\x03\x04.{26}[^\0]{1,255}?\.npy"
_PICKLED_KERAS = rb"\x80[\x02-\x05].{0,40}keras\."
_CHECKPOINT_SHARD = r".*\.data-\d{5}-of-\d{5}"


def may_hold_model(path: Path) -> bool:
    """Errs towards yes: a model that kcc cannot read, or that is damaged, is still somebody's."""
    real = Path(os.path.realpath(path))
    return _looks_like_model(Blob.of_file(str(real), str(path))) or _belongs_to_model(real)


def _looks_like_model(blob: Blob) -> bool:
    head = blob.head(sniff.HEAD_BYTES)
    if re.match(_NPZ, head, re.DOTALL):
        return False
    if any(re.match(start, head, re.DOTALL) for start in (sniff.COMPRESSED, _PICKLED_KERAS)):
        return True
    if sniff.is_checkpoint_index(blob):
        return True
    try:
        kind = sniff.kind_of(blob)
    except KccError:
        return False
    if kind in (Kind.JSON, Kind.YAML):
        return re.search(_KERAS_KEY, decode(head, "replace")) is not None
    return True


def _belongs_to_model(path: Path) -> bool:
    """Some files, such as a checkpoint's data, can be recognized only by the files beside them."""
    if re.fullmatch(_CHECKPOINT_SHARD, path.name):
        return True
    with contextlib.suppress(KccError):
        contents = read_folder(LocalFolder(str(path.parent)))
        return contents is not None and str(path) in contents.files
    return False
