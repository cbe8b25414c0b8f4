"""The formulas of docs/forests.md, written out slowly on scikit-learn's own trees."""

import numpy as np
from scipy.linalg import inv, sqrtm
from scipy.optimize import root


class SlowForest:
    """Works on whitened targets. A point is (its leaves, its trees' values, the trees to use)."""

    def __init__(self, forest, X, y, weights=None):
        self.forest, n, B = forest, len(X), len(forest.estimators_)
        self.N = np.array([np.bincount(s, minlength=n) for s in forest.estimators_samples_]).T
        self.weights = np.ones(n) if weights is None else weights
        self.leaves, values = self.walk(X)
        oob = [np.flatnonzero(row == 0) for row in self.N]
        self.rows = [(self.leaves[i], values[i], oob[i]) for i in range(n)]
        assert min(map(len, oob)) >= 2
        means = np.array([values[i, oob[i]].mean(axis=0) for i in range(n)])
        r, self.centre = y.reshape(n, -1) - means, means.mean(axis=0)
        lines = [np.polyfit(mean, own, 1) for mean, own in zip(means.T, r.T, strict=True)]
        self.slope = np.clip([slope for slope, _ in lines], 0, 1)
        r *= np.sqrt(self.weights)[:, None]
        std = np.sqrt((r**2).mean(axis=0))
        self.colour = std[:, None] * sqrtm((r / std).T @ (r / std) / n)
        self.whiten = inv(self.colour)
        self.r, self.identity = r @ self.whiten.T, np.eye(r.shape[1])

        mean_spread = np.mean([self.tree_covariance(p, p) for p in self.rows], axis=0)
        self.per_spread = inv(sqrtm(mean_spread))
        self.blend = self.most_probable_blend()
        self.S = np.array([self.local_error(p, without=i) for i, p in enumerate(self.rows)])
        mean_noise = np.mean([self.label_noise(p, p) for p in self.rows], axis=0)
        expected = self.N.sum() / B * self.weights / self.weights.sum()
        G = (self.N - expected[:, None]).T @ (self.N - expected[:, None])
        J = 0
        for i, point in enumerate(self.rows):
            d = self.deviations(point)
            pairs = (G - expected[i] ** 2) * (d @ d.T) * (1 - np.eye(B))
            J += pairs.sum() / (len(oob[i]) * (len(oob[i]) - 1)) / n
        self.kappa = max(J - np.trace(mean_noise), 0) / np.trace(mean_spread) + 1 / B
        each = [self.white_epistemic(p, p) for p in self.rows]
        sizes, axes = np.linalg.eigh(self.identity - np.tensordot(self.weights, each, 1) / n)
        self.remainder = axes @ np.diag(np.maximum(sizes, 0.1) ** 0.5) @ axes.T

    def walk(self, X):
        trees = self.forest.estimators_
        columns = getattr(self.forest, "estimators_features_", [slice(None)] * len(trees))
        pairs = list(zip(trees, columns, strict=True))
        leaves = np.array([tree.apply(X[:, own]) for tree, own in pairs]).T
        values = [tree.predict(X[:, own]).reshape(len(X), -1) for tree, own in pairs]
        return leaves, np.stack(values, axis=1)

    def points(self, X):
        every = np.arange(self.N.shape[1])
        return [(leaves, values, every) for leaves, values in zip(*self.walk(X), strict=True)]

    def deviations(self, point):
        _, values, trees = point
        d = np.zeros_like(values)
        d[trees] = values[trees] - values[trees].mean(axis=0)
        return d @ self.whiten.T

    def tree_covariance(self, p, q):
        return (
            self.deviations(p).T @ self.deviations(q) / np.sqrt((len(p[2]) - 1) * (len(q[2]) - 1))
        )

    def leaf_weights(self, point):
        leaves, _, trees = point
        drawn = (self.N * (self.leaves == leaves))[:, trees]
        return (drawn / drawn.sum(axis=0)).mean(axis=1)

    def guides(self, point, without=None):
        leaves, _, trees = point
        u = ((self.N == 0) & (self.leaves == leaves))[:, trees].sum(axis=1)
        if without is not None:
            u[without] = 0
        near = (self.r.T * u) @ self.r / u.sum() if u.any() else self.identity
        spread = self.per_spread @ self.tree_covariance(point, point) @ self.per_spread
        return np.array([self.identity, near, spread])

    def most_probable_blend(self):
        guides = np.array([self.guides(p, without=i) for i, p in enumerate(self.rows)])
        sizes, squares = np.einsum("igaa->ig", guides), (self.r**2).sum(axis=1)

        def cost(logs):
            a = np.exp(logs)
            prior = 2 * np.sum(a / [0.2, 0.4, 0.4] - logs)
            return np.sum(np.log(sizes @ a) + squares / (sizes @ a)) + prior

        def complex_step_gradient(logs):
            return [cost(logs + 1e-30j * unit).imag * 1e30 for unit in np.eye(3)]

        shares = np.exp(root(complex_step_gradient, np.log([0.3] * 3), tol=1e-13).x)
        return shares / shares.sum()

    def local_error(self, point, without=None):
        return np.tensordot(self.blend, self.guides(point, without), 1)

    def label_noise(self, p, q):
        return np.tensordot(self.leaf_weights(p) * self.leaf_weights(q) / self.weights, self.S, 1)

    def white_epistemic(self, p, q):
        bias = np.outer(self.attenuation(p), self.attenuation(q))
        return self.label_noise(p, q) + self.kappa * self.tree_covariance(p, q) + bias

    def attenuation(self, point):
        _, values, trees = point
        return self.whiten @ (self.slope * (values[trees].mean(axis=0) - self.centre))

    def refitting(self, p, q):
        return self.colour @ self.white_epistemic(p, q) @ self.colour.T

    def remaining(self, point, without=None):
        outer = self.colour @ self.remainder
        return outer @ self.local_error(point, without) @ outer.T

    def gain(self, point):
        without = next((i for i, row in enumerate(self.rows) if row is point), None)
        weight = self.weights.mean() if without is None else self.weights[without]
        bias = self.bias_share * self.remaining(point, without).diagonal() / weight
        return np.sqrt(1 + bias / self.refitting(point, point).diagonal())

    def epistemic(self, p, q):
        return np.outer(self.gain(p), self.gain(q)) * self.refitting(p, q)

    def aleatoric(self, point, without=None):
        kept = np.sqrt(1 - self.bias_share)
        return np.outer(kept, kept) * self.remaining(point, without)
