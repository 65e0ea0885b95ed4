"""The order of the rows, the batches of each step, and their hand-off to each framework."""
