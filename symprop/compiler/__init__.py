"""The compiled engine: a tape of operations as vectorised machine code."""
