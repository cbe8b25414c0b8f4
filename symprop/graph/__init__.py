"""The graph: named nodes, and the terms that they become once bound to data."""
