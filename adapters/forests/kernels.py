"""Compiled walks through a forest. They check no bounds: a file's trees are checked on reading."""

import numpy as np

from symprop.arrays import Array
from symprop.compiler.cache import kernel

# The layout of `Trees.packed`.
_WORDS, _FEATURE, _LEFT, _RIGHT = map(np.uint64, (4, 1, 2, 3))
_ROWS_IN_LOCKSTEP = 128
_STEPS_BETWEEN_CHECKS = 3


@kernel
def _walk(design: Array, nodes: Array, root: int, depth: int, leaves: Array) -> None:
    """Take all rows down one tree in lockstep, so that no branch depends on one row's path.

    Rows that have arrived drop out after `depth` steps, and then every few steps.
    """
    features, width, thresholds = design.ravel(), np.uint64(design.shape[1]), nodes.view(np.float32)
    count, steps = len(design), depth
    rows, at = np.arange(count, dtype=np.uint32), np.full(count, root, dtype=np.uint32)
    while count:
        for start in range(0, count, _ROWS_IN_LOCKSTEP):
            for _ in range(steps):
                for i in range(np.uint64(start), np.uint64(min(start + _ROWS_IN_LOCKSTEP, count))):
                    node = at[i] * _WORDS
                    right = features[rows[i] * width + nodes[node + _FEATURE]] > thresholds[node]
                    at[i] = nodes[node + _LEFT + np.uint64(right)]
        kept = np.uint64(0)
        for i in range(count):
            row, node = rows[i], at[i]
            leaves[row] = nodes[node * _WORDS + _RIGHT]
            rows[kept], at[kept] = row, node
            kept += np.uint64(nodes[node * _WORDS + _LEFT] != node)
        count, steps = int(np.int64(kept)), _STEPS_BETWEEN_CHECKS


@kernel
def _balanced_depth(leaf_count: int, tree_count: int) -> int:
    return int(np.log2(leaf_count / tree_count + 1) + 0.7)


@kernel
def find_leaves(design: Array, nodes: Array, roots: Array, leaf_count: int, leaves: Array) -> None:
    for tree in range(len(roots)):
        _walk(design, nodes, roots[tree], _balanced_depth(leaf_count, len(roots)), leaves[tree])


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
    depth, leaves = _balanced_depth(len(values), len(roots)), np.empty(rows, np.uint32)
    first, deviation = np.empty((outputs, rows)), np.empty((outputs, rows))
    for tree in range(len(roots)):
        _walk(design, nodes, roots[tree], depth, leaves)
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
    # With large leaves, one scan for the training rows met is cheaper than noting each on the way.
    scan = 2 * len(codes) * len(members) > len(starts) * len(variance)
    for row in range(codes.shape[1]):
        count = np.uint64(0)
        for tree in range(len(codes)):
            code = codes[tree, row]
            if code >= 0:
                member = np.uint32(code)
                if not scan:
                    met[count] = member
                    count += np.uint64(weight[member] == 0)
                weight[member] += 1
                continue
            for entry in range(np.uint64(starts[-1 - code]), np.uint64(starts[-code])):
                member = np.uint32(members[entry])
                if not scan:
                    met[count] = member
                    count += np.uint64(weight[member] == 0)
                weight[member] += weights[entry]
        if scan:
            for other in range(len(weight)):
                met[count] = other
                count += np.uint64(weight[other] != 0)
        for column in range(variance.shape[1]):
            total = 0.0
            for place in range(count):
                total += weight[met[place]] ** 2 * variance[met[place], column]
            sums[row, column] = total
        for place in range(count):
            weight[met[place]] = 0
