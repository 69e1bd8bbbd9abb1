"""Private preferences in; synthetic pairs, an aligned model and a verdict out."""
