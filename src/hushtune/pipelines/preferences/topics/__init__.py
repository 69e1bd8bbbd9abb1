"""The topics release, which says what the private prompts are about. It is the same under every recipe.

Each private prompt's first turn is embedded at length 1 (`embedder`). One Gaussian sum, the event `topics`,
releases the total of those embeddings and their count (`private`). A unit adds (embedding, 0.25) for each of
its prompts, and `privacy.mechanisms.clipping.clipped_sums` clips all of that to the length of one such row,
about 1.03, which is the sensitivity. The sum gets `topics.share` of the budget's precision (`stages`). The
claim assumes that a prompt's embedding depends on no other prompt. Public prompts are then ranked by their
nearness to the released mean, at no cost (`selection`).
"""
