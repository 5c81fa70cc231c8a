"""Tells what a file is from its first bytes, and names the things that get mistaken for models."""

from __future__ import annotations

import os
import re
from enum import Enum, auto

from kcc.compiler.keras.containers.blob import Blob, bad_file, damaged
from kcc.compiler.keras.containers.text import decode


class Kind(Enum):
    HDF5 = auto()
    ZIP = auto()
    JSON = auto()
    YAML = auto()
    SAVED_MODEL = auto()


HEAD_BYTES = 4096
TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
"""The end of a checkpoint's index."""

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_GIVE_KERAS = "give the file that Keras's model.save() wrote"
PYTORCH = f"a PyTorch file, not a Keras model; {_GIVE_KERAS}"

_LFS_POINTER = rb"version https://(git-lfs|hawser)"
_HTML = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|meta|script|!--|\?xml)"

COMPRESSED = rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar"

# A comment, as a dump starts with, or the graph itself. JSON after a comment is not meant as one.
_IR_TEXT = re.compile(r'\ufeff?\s*+(graph\s++[^\s:]|(//[^\n]*+\s*+)++(?![{\["]))')

_NOT_MODELS = (
    (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", PYTORCH),
    (
        rb"\x80[\x02-\x05]|\((dp|lp)\d+\n|c[\w.]+\n\w+\n",
        f"a pickle, which kcc never opens because it can run code; {_GIVE_KERAS}",
    ),
    (rb"....TFL3", f"a TFLite file, not a Keras model; {_GIVE_KERAS}"),
    (rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a]", f"an ONNX file, not Keras's; {_GIVE_KERAS}"),
    (COMPRESSED, "an archive; unpack it first"),
    (rb"\x93NUMPY", f"a NumPy array, not a Keras model; {_GIVE_KERAS}"),
    (
        rb"(\x89|\xef\xbf\xbd|\xc2\x89)HDF",
        "an HDF5 file that is truncated, or was damaged by being copied as text; "
        "copy or download it again, in binary mode",
    ),
)


def is_html(blob: Blob) -> bool:
    return re.match(_HTML, blob.head(HEAD_BYTES)) is not None


def is_checkpoint_index(blob: Blob) -> bool:
    size = len(TABLE_MAGIC)
    return blob.size >= size and blob.read(blob.size - size, size) == TABLE_MAGIC


def is_ir_text(model: object) -> bool:
    """Whether it is the text of a kcc graph, or the path of a file with that."""
    if not isinstance(model, str | os.PathLike):
        return False
    text = os.fsdecode(model)
    if os.path.isfile(text):
        text = decode(Blob.of_file(text, text).head(HEAD_BYTES), "replace")
    elif "\n" not in text:
        return False
    return _IR_TEXT.match(text) is not None


def refuse_stand_in(blob: Blob) -> None:
    """Refuses what a failed download or clone leaves in place of any file."""
    if not blob.size:
        raise bad_file(blob.label, "the file is empty; save, copy or download the model again")
    if re.match(_LFS_POINTER, blob.head(HEAD_BYTES)):
        raise bad_file(
            blob.label, "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"
        )
    if is_html(blob):
        raise bad_file(
            blob.label, "an HTML page, not a model; download the file from its raw or direct link"
        )


def kind_of(blob: Blob) -> Kind:
    """Raises InputError for anything that cannot be part of a Keras model."""
    refuse_stand_in(blob)
    head = blob.head(HEAD_BYTES)
    if head.startswith(_HDF5_SIGNATURE):
        return Kind.HDF5
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return Kind.ZIP
    if any(head.startswith(_HDF5_SIGNATURE, start) for start in (512, 1024, 2048)):
        return Kind.HDF5  # after a user block
    if head.startswith(b"\x08\x01\x12"):
        return Kind.SAVED_MODEL
    for pattern, problem in _NOT_MODELS:
        if re.match(pattern, head, re.DOTALL):
            raise bad_file(blob.label, problem)
    if _IR_TEXT.match(text := decode(head, "replace")):
        raise bad_file(
            blob.label, "the text of a graph, which holds no weights; give it as a local model file"
        )
    if kind := kind_of_text(text):
        return kind
    if blob.size < len(_HDF5_SIGNATURE):
        raise damaged(blob.label, f"it has only {blob.size} bytes")
    raise bad_file(
        blob.label,
        f"not a Keras model: it is not HDF5, a .keras archive, JSON or YAML; {_GIVE_KERAS}",
    )


def kind_of_text(text: str) -> Kind | None:
    if re.match(r'\s*(\[|"\s*\{|\{\s*("|\}|$))', text):
        return Kind.JSON
    if re.search(
        r"""(^|[\r\n])[ {]*(!!python/\w+ )?["']?(backend|class_name|config)["']?:""", text
    ):
        return Kind.YAML
    return None
