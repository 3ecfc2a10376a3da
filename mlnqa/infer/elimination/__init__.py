"""Variable elimination: a plan of plain arrays, and the kernels that execute it."""
