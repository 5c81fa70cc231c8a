import os

ROOT = os.path.dirname(os.path.abspath(__file__))
DATA = os.environ.get("DATA", os.path.join(ROOT, "data"))
SHAPE = (6, 6, 2)
POOL = "GlobalAveragePooling2D"
DEFAULT = "small"
STAGES = {"small": [("conv", dict(filters=4)), ("se", {"ratio": 2})]}
