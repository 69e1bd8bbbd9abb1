"""What both recipes build on: noisy marginals, the workload, and the graphical model that steers the rounds.

A *marginal* is the table of counts over a few columns, and its *clique* is those columns' numbers. Nothing
here sees a private row. `steps` asks `privacy.mechanisms.marginals` for noisy results, and the rest is
post-processing of them.
"""
