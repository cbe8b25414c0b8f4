"""The kinds of node, the graph that they form, and their binding to data."""
