"""Uncertainty for a table that need not fit in memory: Parquet in, Parquet out, with Dask.

The data is simulated: a gas meter's hourly readings. Without a `distributed.Client`, Dask uses
threads. With one, the same lines run on a cluster.
"""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from symprop import Model, Normal

model = Model(
    "mass = gain*volume*p*M/(R*T)",
    volume=Normal("volume_read", rel=0.02, kind="aleatoric"),  # differs from reading to reading
    T=Normal("T_read", 0.3, per_row=False),  # one thermometer, so one offset for all readings
    gain=Normal(1, 0.002),  # the meter's calibration
    p=101_325,
    M=0.01604,
    R=8.314462618,
)

random = np.random.default_rng(0)
readings = pd.DataFrame(
    {"volume_read": random.uniform(5, 15, 40_000), "T_read": random.normal(288, 4, 40_000)}
)

with tempfile.TemporaryDirectory() as folder:
    source, target = Path(folder, "readings"), Path(folder, "masses")
    dd.from_pandas(readings, npartitions=4).to_parquet(source)

    result = model.propagate(dd.read_parquet(source))  # reads no rows yet
    result.to_frame().to_parquet(target)
    written = pd.read_parquet(target)
    print(written.head(), end="\n\n")

    # In one reading the scatter dominates. In the total it averages out, and the calibration stays.
    each = result["mass"].budget()
    total = result["mass"].sum()

print(each, total.budget(), sep="\n\n")
