import os
import tempfile

# The tests must neither read nor fill the user's own kernel cache.
_cache = tempfile.TemporaryDirectory(prefix="symprop-tests-")
os.environ.setdefault("SYMPROP_CACHE_DIR", _cache.name)
os.environ.setdefault("MPLBACKEND", "agg")
# Two test processes share the cores, and idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
