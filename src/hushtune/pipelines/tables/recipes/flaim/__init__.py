"""The `flaim` recipe, for a table whose rows lie at several sites: FLAIM (Maddock, Cormode and Maple, 2024).

**The method.** The sites share a public schema, which puts each cell in a bin. A *marginal* is the table of
counts over a few columns. A coordinator keeps a graphical model of the whole table, and in each round:

1. A cohort of sites takes its turn, in a public order. New ones send the counts of their single columns.
2. The coordinator refits the model, and sends it to the cohort.
3. Each site picks marginals on which the model is wrong about its own rows. It first takes off how far its
   single columns are from everybody's, so that it does not pick what only it gets wrong. A pick is noisy but
   not masked, so the coordinator sees which site made it.
4. The coordinator keeps the most picked marginals that fit in the model. Under `federation.measured_by:
   everyone` it keeps only a few, and the whole cohort counts them, with any earlier ones that most of the
   cohort has not counted. Under `pickers`, each is counted by the sites that picked it.

Counts travel in a *secure sum*: each site adds its part of the noise and a mask, and the masks cancel only in
the total. The release is the noisy sums, the names of the sites in each, and each round's traffic and
dropouts. `scaling` weighs the sums up to the whole table for the public stages.

**The claim** is (ε, δ)-DP for adding or removing one unit: a record, or all the rows of a user.
`private.calibrate_release_events` charges one *allowance*: a Gaussian mechanism whose precision, 1/σ², is
spent in shares. No unit is at two sites, so each site may spend all of it. `coordinator.plan_turns` keeps a
site's shares within 1, and the site's own `privacy.mechanisms.allowance` refuses any more.

Except under `distaim`, rows reach a result only through the steps below. The last column names modules of
`privacy.mechanisms`.

| Noisy step | Called in | Sensitivity | Bounded by |
|---|---|---|---|
| Sum k marginals | `private.CountingWorker` | L2 √k | `marginals.stack_marginals`; a unit's rows weigh 1 |
| Pick a marginal | `picking` | 4 x the largest weight | `marginals.compute_errors` |
| Measure a pick, for the next | `picking` | L2 1 | `marginals.ExactMarginals`; it stays at the site |

A pick is the exponential mechanism. A unit moves an error by 1, the site's exact total doubles that, and
taking off the skew doubles it again. For a sum, `hushtune.sites.site` adds the noise with `sums.noisy_part`.
Each of n sites adds 1 / (n - `federation.colluders`) of the variance, so all of it is left when that many
take their own away. With no more sites than colluders, each adds all of it.

**It assumes** that no unit has rows at two sites, that a row's bins depend on that row and the schema alone
(`tables.cells`), and that the coordinator follows the protocol.

**The baselines.** `naive-flaim` corrects nothing for sites that differ, so its picks have half the
sensitivity. `independent` is one sum of the single columns. `distaim` runs AIM's steps on the sites' pooled
counts, which the coordinator sees *without noise*: its claim covers only what is published. Its sites mask
their counts, but pick nothing and add no noise. The coordinator spends the allowance itself, so neither
`plan_turns` nor `federation.colluders` applies.

`recipe` has the stages, and `private` takes a site's rows to the mechanisms. `coordinator` and `picking` are
the two sides of a round, `queries` has their messages, and `canaries` has the audit's experiments.
"""
