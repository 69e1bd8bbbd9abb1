"""The `tuned` recipe's side of the embed, pca, cluster and reward stages."""
