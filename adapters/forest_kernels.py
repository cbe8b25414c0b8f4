"""Compiled walks through a forest. They check no bounds: `Trees` and `Leaves` have done that."""

import numpy as np

from symprop.arrays import Array
from symprop.kernels.cache import kernel

# One node fills a quarter of a cache line.
_NODE = np.dtype(
    [("threshold", np.float32), ("feature", np.uint32), ("left", np.uint32), ("right", np.uint32)]
)


def pack(feature: Array, threshold: Array, children: Array, leaf_of_node: Array) -> Array:
    """Nothing exceeds a leaf's threshold, so its second child is free to hold its number."""
    nodes = np.empty(len(feature), dtype=_NODE)
    is_leaf = leaf_of_node >= 0
    nodes["threshold"], nodes["feature"] = np.where(is_leaf, np.inf, threshold), feature
    nodes["left"], nodes["right"] = children[:, 0], np.where(is_leaf, leaf_of_node, children[:, 1])
    return nodes


@kernel
def _walk(design: Array, nodes: Array, root: int, walking: Array, leaves: Array) -> None:
    """Take all rows down one tree in lockstep. No branch depends on the data."""
    count = len(design)
    for row in range(count):
        walking[row], leaves[row] = row, root
    while count:
        kept = np.uint64(0)
        for place in range(count):
            row = walking[place]
            at = leaves[row]
            for _ in range(2):
                node = nodes[at]
                left, right = node.left, node.right
                at = right if design[row, node.feature] > node.threshold else left
            leaves[row] = at
            walking[kept] = row
            kept += np.uint64(nodes[at].left != at)
        count = np.int64(kept)
    for row in range(len(design)):
        leaves[row] = nodes[leaves[row]].right


@kernel
def sum_values(design: Array, nodes: Array, roots: Array, values: Array, sums: Array) -> None:
    walking, leaves = np.empty(len(design), np.uint32), np.empty(len(design), np.uint32)
    for root in roots:
        _walk(design, nodes, root, walking, leaves)
        for output in range(values.shape[1]):
            for row in range(len(design)):
                sums[row, output] += values[leaves[row], output]


@kernel
def sum_leaves(
    design: Array,
    nodes: Array,
    roots: Array,
    values: Array,
    evidence: Array,
    sole_member: Array,
    sums: Array,
    shifted: Array,
    products: Array,
    evidence_sums: Array,
    codes: Array,
) -> None:
    """Sums over the trees, with rows last. Moments are taken about the first tree's value."""
    rows, outputs = len(design), values.shape[1]
    walking, leaves = np.empty(rows, np.uint32), np.empty(rows, np.uint32)
    first, deviation = np.empty((outputs, rows)), np.empty((outputs, rows))
    for tree in range(len(roots)):
        _walk(design, nodes, roots[tree], walking, leaves)
        for a in range(outputs):
            for row in range(rows):
                value = values[leaves[row], a]
                if tree == 0:
                    first[a, row] = value
                sums[a, row] += value
                deviation[a, row] = value - first[a, row]
                shifted[a, row] += deviation[a, row]
        for a in range(outputs):
            for b in range(outputs):
                for row in range(rows):
                    products[a, b, row] += deviation[a, row] * deviation[b, row]
        for column in range(evidence.shape[1]):
            for row in range(rows):
                evidence_sums[column, row] += evidence[leaves[row], column]
        for row in range(rows):
            codes[tree, row] = sole_member[leaves[row]]


@kernel
def sum_label_noise(
    codes: Array, starts: Array, members: Array, weights: Array, variance: Array, sums: Array
) -> None:
    """Σᵢ (training row i's weight, summed over the trees)² · variance[i], for each row."""
    weight = np.zeros(len(variance))
    met = np.empty(len(variance) + 1, np.uint32)
    for row in range(codes.shape[1]):
        count = np.uint64(0)
        for tree in range(len(codes)):
            code = codes[tree, row]
            if code >= 0:
                member = np.uint32(code)
                met[count] = member
                count += np.uint64(weight[member] == 0)
                weight[member] += 1
                continue
            for entry in range(starts[-1 - code], starts[-code]):
                member = np.uint32(members[np.uint64(entry)])
                met[count] = member
                count += np.uint64(weight[member] == 0)
                weight[member] += weights[np.uint64(entry)]
        for column in range(variance.shape[1]):
            total = 0.0
            for place in range(count):
                total += weight[met[place]] ** 2 * variance[met[place], column]
            sums[row, column] = total
        for place in range(count):
            weight[met[place]] = 0
