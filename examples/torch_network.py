"""A PyTorch network predicts an alloy's hardness, from a furnace that is not exact. Simulated."""

import numpy as np
import pandas as pd
import torch

from symprop import Model, Normal
from symprop.adapters import from_predictor

rng = np.random.default_rng(0)
torch.manual_seed(0)

X = pd.DataFrame({"carbon": rng.uniform(0.2, 0.8, 300), "tempering": rng.uniform(450, 900, 300)})
true = (350 + 400 * X.carbon) * (1 - 0.5 / (1 + np.exp((700 - X.tempering) / 60)))
hardness = (true + rng.normal(0, 12, 300)).rename("hardness")  # Vickers; % carbon; kelvin


class Network(torch.nn.Module):
    """It scales its own inputs and output, so that it takes and gives the data's units."""

    def __init__(self, rows):
        super().__init__()
        self.register_buffer("centre", rows.mean(dim=0))
        self.register_buffer("spread", rows.std(dim=0))
        self.hidden, self.last = torch.nn.Linear(2, 16), torch.nn.Linear(16, 1)

    def forward(self, rows):
        return self.last(torch.tanh(self.hidden((rows - self.centre) / self.spread))) * 100 + 400


rows, targets = (torch.tensor(data.to_numpy(), dtype=torch.float32) for data in (X, hardness))
network = Network(rows)
optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
for _ in range(300):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(network(rows)[:, 0], targets).backward()
    optimiser.step()

alloy = from_predictor(network.eval(), X, hardness)
batch = Model(alloy, carbon=0.5, tempering=Normal(700, 10)).propagate()["hardness"]
print(f"The hardness is {batch}.\n")
print(batch.budget())
