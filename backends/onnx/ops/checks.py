"""What the checks of legality ask of the options."""

from kcc.backends.common.op_table import Query


def needs_opset(query: Query, first: int, feature: str) -> str | None:
    """The reason to refuse `feature` if the chosen opset is older than `first`."""
    is_older = query.settings.options.opset < first
    return f"{feature} needs --opset {first} or later" if is_older else None


def is_portable(query: Query) -> bool:
    """Whether the file must also suit Sentis, OpenVINO and OpenCV, as `--unroll` asks."""
    return bool(query.settings.options.unroll)
