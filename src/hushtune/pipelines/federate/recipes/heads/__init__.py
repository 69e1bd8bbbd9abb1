"""The `heads` recipe: a linear head for each site, on an encoder that stays frozen."""
