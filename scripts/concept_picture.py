"""Draw docs/figures/limit.png: wide networks before and after training, and their GP."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch_geometric.data import Data

import gnn_limits as gl

PICTURE = Path(__file__).resolve().parents[1] / "docs/figures/limit.png"
NETWORKS, WIDTH, STEPS = 8, 2048, 2000


def main() -> None:
    torch.manual_seed(0)
    x = torch.linspace(-3, 3, 121).double()
    train = torch.tensor([22, 28, 34, 40, 44, 50, 56, 62, 66, 88, 92])
    data = Data(x[:, None], torch.empty(2, 0).long(), y=(1.5 * x).sin(), train_mask=train)
    architecture = gl.FCN(activation="erf", weight_var=2.0, bias_var=1.0)
    dynamics = gl.TrainingDynamics(architecture, data)

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    before, after, posterior = panels = figure.subplots(1, 3, sharey=True)
    for k in range(NETWORKS):
        network = architecture.network(1, 1, width=WIDTH).double()
        optimiser = torch.optim.SGD(network.parameters(), dynamics.lr)
        style = {"color": "gray", "linewidth": 0.8, "label": None if k else "networks"}
        before.plot(x, network(data.x, data.edge_index).detach(), **style)
        for _ in range(STEPS):
            optimiser.zero_grad()
            errors = network(data.x[train], data.edge_index)[:, 0] - data.y[train]
            (errors.square().sum() / 2).backward()
            optimiser.step()
        after.plot(x, network(data.x, data.edge_index).detach(), **style)

    reach = 2 * dynamics.covariance(0, diag=True).sqrt()
    before.fill_between(x, -reach, reach, alpha=0.25, label="95% of the NNGP")
    mean = dynamics.predict(STEPS).flatten()
    reach = 2 * dynamics.covariance(STEPS, diag=True).clamp_min(0).sqrt()
    after.fill_between(x, mean - reach, mean + reach, alpha=0.25, label="95%, from the NTK")
    prediction = gl.NodeGP(architecture, learn=()).fit(data).predict()
    posterior.fill_between(x, *prediction.interval(), alpha=0.25, label="95% interval")
    posterior.plot(x, prediction.mean, label="prediction")
    titles = "Wide networks at the start", "After gradient descent", "The GP, without training"
    for axes, title in zip(panels, titles, strict=True):
        if axes is not before:
            axes.plot(x[train], data.y[train], "o", color="black", label="labels")
        axes.set(title=title, xlabel="feature", ylim=(-4.4, 3.4))
        axes.legend(loc="lower center", ncols=2, fontsize=9)
    before.set_ylabel("output")
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    main()
