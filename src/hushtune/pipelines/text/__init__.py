"""Synthetic texts from frozen language models, steered by noisy votes (WASP and Aug-PE)."""
