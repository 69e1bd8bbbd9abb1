"""The `centroids` recipe: one noisy mean embedding for each label steers frozen generators.

The method

1. `ingest` and `embed` turn each private text into an embedding of length 1, which stays in the vault.
2. `votes`, the only release, adds up each label's embeddings, counts its texts, and adds Gaussian noise
   (`private.py`). It casts no votes: it has that name because the name is part of every stored release's key.
3. `texts` is public, and reads the release alone (`guided.py`). The generators write a first batch from the
   topics. That batch is the prior with which each noisy sum is denoised into a centroid (`estimate.py`). The
   prompts of each later batch ask for words that point to what a label's texts still lack of its centroid
   (`words.py`). Last, it keeps the texts whose mean is nearest to the centroid (`selection.py`). A text
   that lies nearer to another label may be moved there, or dropped.
4. `report` compares them with public test texts (`report.py`).

The claim

The release is (`privacy.epsilon`, `privacy.delta`)-DP for adding or removing one unit: a record, or all of a
user's records. There is one noisy sum, and everything after it is post-processing.

- The sum: a row for each label, to which a text adds (0.968 x its embedding, 0.25), a vector of length 1.
- Its L2 sensitivity is 1. `private.compute_label_sums` passes the rows to `clipped_sums`, which scales all
  that a unit adds, over all labels, to a length of at most 1. A text with an unlisted label adds nothing.
  The count is scaled too, so a user's many similar texts count as about one.
- Its noise: `private.calibrate_release_events` prices one `AllowanceEvent`, and `private.release_label_sums`
  spends all of it on this sum. Across sites, each site computes the same clipped sum of its own texts, and
  `hushtune.sites.site` adds that site's part of the noise inside a secure sum. No unit may be at two sites,
  and at most `federation.colluders` sites may pool what they know.

It assumes that a text's embedding depends on that text alone. The labels are public settings.
"""
