"""The `heads` recipe: each site trains a linear head, by noisy gradient descent, on a frozen encoder.

Noise is added to every trained weight, so this recipe trains few, and each step takes all of a site's units.

The method

1. `ingest` leaves a snapshot of each site's rows at that site.
2. `assign` is a release. Each site sends a noisy sum of its texts' embeddings, with a noisy count. The sites
   of one domain pool the centre of its embeddings. Under `assign.group: clusters`, a domain is the sites
   whose sums point the same way (`likeness.py`). Any other value fixes the domains from the settings.
3. `contrast` is a release. Every task is a choice among options that the frozen encoder describes
   (`tasks.py`, `spans.py`). In each of `heads.rounds` rounds the coordinator sends a site its head, and gets
   back a noisy gradient (`rounds.py`). Under `contrast.group: nearest` the sites start alone, and after a
   quarter of the rounds those with the same task and labels train one head together, unless their gradients
   clearly differ. Under `all` or `tasks` such sites share a head from the start, and under `alone` none do.
   There is no contrastive loss: the stage has that name because it is part of every stored release's key.
4. `report` is public. It saves each head with a copy of the encoder (`model.py`), and scores it on public
   tests.

The claim

Each site's replies are (`privacy.epsilon`, `privacy.delta`)-DP for adding or removing one of its units: a
record, a passage with its questions, or a user. A site adds all of its own noise, so the claim holds against
the other sites, and against a coordinator that follows the protocol: a site takes the noise multiplier and
the number of steps from its requests. The claim does not cover the time that a site takes to reply. No unit
may be at two sites.

`private.py` holds the rows, and has `tasks.py` and `spans.py` read each into its features and target. Each
reply is one of two noisy sums over all the site's units. A unit adds the mean over its rows, which
`noisy_gradient` clips as one vector before it adds Gaussian noise.

- Once, in `assign`: (a text's embedding, 0.25), in `HeadTrainer._release_domain_sum`. It is clipped to
  `DOMAIN_CLIP_NORM`, so the L2 sensitivity is 1.031.
- In each round of `contrast`: the gradient of the cross-entropy at the coordinator's head, in
  `HeadTrainer._release_gradient`. It is clipped to `GRADIENT_CLIP_NORM`, so the L2 sensitivity is 0.5.

`releases.calibrate_release_events` gives the first sum 5% of the budget's mu^2, and the gradients 95%
together.

It assumes that a row's options, target and embedding depend on that row alone: see `tasks.py`. The labels and
the encoder are public settings.
"""
