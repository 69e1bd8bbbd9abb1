"""The tuned recipe: a reward for each taste, by noisy gradient descent. Start with `recipe.py`."""
