"""The ways to train a reward on private pairs, a folder each. `registry` chooses between them."""
