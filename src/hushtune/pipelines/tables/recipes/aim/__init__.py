"""The `aim` recipe, for a table at one site: AIM (McKenna, Mullins, Sheldon and Miklau, 2022).

**The method.** Each cell is put in a bin of the schema. A *marginal* is the table of counts over a few
columns. AIM measures every column alone, with noise, and fits a graphical model to those counts. It opens
with marginals that need no selection, and with recounts of some columns (`algorithm`). Round by round it then
selects a marginal that the model gets wrong, measures it with noise, and refits, until the budget is spent.
The noisy marginals are the release. The public stages fit a model to them and draw rows. The baseline
`independent` spends everything on the single columns.

**The claim** is (ε, δ)-DP for adding or removing one unit: a record, or all the rows of a user.
`private.calibrate_release_events` charges one *allowance* for the marginals, and one each for any schema
and holdout. An allowance is one Gaussian mechanism whose precision, 1/σ², is spent in shares, and
`privacy.mechanisms.allowance` refuses shares that add up to more than 1. So the steps may be chosen as the
run goes on, from public settings and earlier noisy results. A stored round that is replayed after a kill
takes its share again (`tables.marginals.steps`). A holdout has 15% of the precision.

Rows reach a result only through the steps below. The last column names modules of `privacy.mechanisms`.
`algorithm` measures and selects through `tables.marginals.steps`, and `independent` measures in `private`.

| Noisy step | Called in | Sensitivity | Bounded by |
|---|---|---|---|
| Measure a marginal | `algorithm`, `batches` | L2 1 | `marginals.ExactMarginals`: a unit weighs 1 |
| Select a marginal | `algorithm` | the largest weight | `marginals.compute_errors`: 1 for a noisy total |
| Count k held-out marginals | `holdout` | L2 √k | `marginals.stack_marginals` |
| Count held-out scores, k classes | `holdout` | L2 √k | `marginals.stack_marginals` |
| Estimate or widen a schema | `tables.estimate` | L2 √k, for k columns | `histograms`; one row a unit |
| Count cells outside the schema | `tables.estimate` | L2 1 | `histograms.noisy_sparse_histograms` |

Selection is the exponential mechanism, and the other steps add Gaussian noise. An estimated schema publishes
values whose noisy count passes a threshold, which takes 3/8 of δ.

**It assumes** that a row's bins depend on that row and the schema alone (`tables.cells`), and that one more
unit moves no other into or out of the holdout (`holdout.split_rows`). The columns' names are public.

`recipe` has the stages, and `private` takes rows to the mechanisms. `algorithm` has AIM's rounds, `batches`
adds new units to a release, `holdout` counts the held-out units, and `canaries` has the audit's experiments.
"""
