"""Second order."""

from symprop.methods.quadratic.propagation import Quadratic

__all__ = ["Quadratic"]
