"""The `wasp` recipe: private texts vote, with noise, on what generators write (Zou et al., arXiv 2502.00245).

The method

1. `ingest` and `embed` turn each private text into an embedding of length 1, which is scaled by 2048 and
   rounded to whole numbers (`text.points`). It stays in the vault, or at its site.
2. `votes`, the only release, runs `votes.rounds` rounds (`evolution.py`). In each, the generators write a
   batch into the pool of candidates, and every private text votes on all the candidates that have its own
   label (`private.py`). The noisy votes give the next batch its good and bad examples (`selection.py`), and
   each generator its share. The release is the batches and their noisy votes (`history.py`), and across sites
   each round's traffic and dropouts. The generators see no private text.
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
  round that an interrupted run had stored is replayed without a new draw. On one file it then takes its share
  of the allowance again. Across sites it takes none, since each site keeps its own count of what it has sent.

It assumes that a text's embedding depends on that text alone. Its ranking does too: the embeddings are whole
numbers and at most 4096 long, so every similarity is exact, and a tie goes to the earlier candidate. The
labels are public settings.

Who is trusted

On one file, whoever holds the vault sees the texts, and the claim covers the release. Across sites, each site
computes the same clipped tally of its own texts, and `sites.site` adds that site's part of the noise inside a
secure sum. Each of a sum's n sites adds 1 / (n - `federation.colluders`) of the variance, so all of it is
left when that many take their own away. With no more sites than colluders, each adds all of it. The claim
then assumes that no unit is at two sites, and that the coordinator follows the protocol.
"""
