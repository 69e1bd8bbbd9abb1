"""One package for each pipeline. None imports another."""
