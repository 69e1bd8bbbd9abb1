"""The `wasp` recipe: private texts vote, with noise, on what generators write (Zou et al., arXiv 2502.00245).

The method

1. `ingest` and `embed` turn each private text into an embedding of length 1, which stays in the vault.
2. `votes`, the only release, runs `votes.rounds` rounds (`evolution.py`). In each, the generators write a
   batch into the pool of candidates, and every private text votes on the whole pool (`private.py`). The noisy
   votes give the next batch its good and bad examples (`selection.py`), and each generator its share. The
   release is the batches and their noisy votes (`history.py`). The generators see no private text.
3. `texts` is public (`last_batch.py`). It writes one more batch from the last votes, and drops the
   worst-voted texts and those that are more like another label's.
4. `report` compares them with public test texts (`report.py`).

The claim

The release is (`privacy.epsilon`, `privacy.delta`)-DP for adding or removing one unit: a record, or all of a
user's records. There is one noisy sum in each round, and everything else is post-processing.

- The sum: a histogram over the pool. A text gives 1, 1/2, 1/4 ... to the `votes.top` nearest candidates of
  its own label. With `votes.furthest`, it does the same for the furthest ones, in a second histogram.
- Its L2 sensitivity is the length of one text's votes, `private.compute_l2_clip_norm`: 1.633 by default.
  `private.tally_votes` passes the votes to `clipped_sums`, which scales all that a unit adds, over both
  histograms, to at most that length. A text with an unlisted label casts no vote.
- Its noise: `private.calibrate_release_events` prices one `AllowanceEvent`, and each round spends 1 /
  `votes.rounds` of it. Gaussian rounds compose exactly, though each pool depends on the earlier votes. A
  round that an interrupted run had stored is replayed, and takes its share again without a new draw. Across
  sites, each site computes the same clipped tally of its own texts, and `sites.site` adds that site's part of
  the noise inside a secure sum. No unit may be at two sites.

It assumes that a text's embedding depends on that text alone. Its ranking does too: the embeddings are whole
numbers, so every similarity is exact, and a tie goes to the earlier candidate. The labels are public
settings.
"""
