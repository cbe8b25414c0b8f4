"""The means of random parameters, learned from the features of the specimens."""
