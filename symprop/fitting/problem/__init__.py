"""What is to be fitted: the equation, its data, and the options, read and checked."""
