"""The `full` recipe: sites train a BERT's layers by Assign-Then-Contrast (Dong et al., arXiv 2212.05789).

The method

The BERT's embeddings and its vocabulary matrix stay frozen, and all its other layers are trained
(`network.py`).

1. `ingest` leaves a snapshot of each site's rows at that site.
2. `assign` is a warm-up without labels. In each round the coordinator picks masked-word prediction or
   denoising (`examples.py`), each site takes some steps (`private.py`), and the coordinator clusters the
   updates by cosine and averages them within clusters (`rounds.py`, `groups.py`).
3. `contrast` trains each site's own task. The coordinator adds to a site's encoder the mean update of its
   nearest sites. A site's head or decoder is averaged with no other. Without a budget it stays at the site,
   and under a budget it is sent in each round and is part of the release. A contrastive loss on public probe
   texts draws a site's encoder toward its group's, and away from the others' (`client.py`).
4. `report` saves each site's model for Transformers (`models.py`), and scores it.

The other values of `method`, such as FedAvg, are the same loop with other groups. There are two forms in
`recipe.py`. `FULL` trains by DP-SGD under a budget. `UNPROTECTED` has **no formal privacy**: the coordinator
gets each site's updates with no noise, and the results stay in the vault or under restricted/
(`unprotected.py`).

The claim, under a budget

Each site's replies are (`privacy.epsilon`, `privacy.delta`)-DP for adding or removing one of its units: a
record, a passage with its questions, or a user. A site adds all of its own noise, so the claim holds against
the other sites, and against a coordinator that follows the protocol: a site takes the noise multiplier, the
sampling rate and the number of steps from its requests. The claim does not cover the time that a site takes
to reply. No unit may be at two sites. There is one noisy sum in each step of either stage, in
`private.Client._set_noisy_gradient`.

- The sum: each unit is sampled at `privacy.sampling_rate`, and adds its mean gradient over up to four of its
  rows (`unit_gradients.py`).
- Its L2 sensitivity is `privacy.clip`. `noisy_gradient` samples the units, clips each one's gradient as one
  vector, and adds Gaussian noise. The sum is divided by `train.batch`, and not by a private count.
- Its price: `releases.calibrate_release_events` has one sampled Gaussian event for each stage, which counts
  its steps.

The arrays that a site sends are computed from its weights and the public probes, and so are the contrastive
and proximal losses. A reply also has the name of the site's new state, which is the round's number and a
random id (`states.py`), and a flag for a restart from a lost state, which under a budget is always 0. The
claim assumes that a row's examples depend on that row alone, and a unit's gradient on that unit alone.
"""
