"""First-order mean field: tensor contractions in place of ground factors."""
