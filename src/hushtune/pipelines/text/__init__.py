"""Synthetic texts from frozen language models, steered by noisy centroids or by noisy votes."""
