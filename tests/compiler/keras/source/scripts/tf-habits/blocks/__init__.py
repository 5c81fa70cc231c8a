from .sequences import Attention, Gain, Smooth

__version__ = "1.0"
__all__ = ["Attention", "Gain", "Smooth", "__version__"]
