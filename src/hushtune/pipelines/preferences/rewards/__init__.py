"""The reward models of both recipes: their features, post-processing and scoring."""
