"""Libraries that only the CPU's benchmark needs. A GPU's machine may lack them, so they load at first use."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["gguf", "jax", "jnp"]


class Deferred:
    """Stands for a module."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import gguf
    import jax
    import jax.numpy as jnp
else:
    gguf, jax, jnp = Deferred("gguf"), Deferred("jax"), Deferred("jax.numpy")
