"""Propagation over a Dask frame, partition by partition."""

from symprop.distributed.result import propagate_lazily

__all__ = ["propagate_lazily"]
