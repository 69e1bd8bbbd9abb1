"""The tables pipeline: synthetic rows from a private table, by AIM at one site or FLAIM across many.

Start at `pipeline`, and then read the recipe that you need. Each folder uses only those above it:

- `cells`: reading a table, its schema, and each cell's value and bin.
- `marginals`: noisy marginals, the workload, and the graphical model that steers the rounds.
- `estimate`: a schema from noisy counts, when none is given.
- `generation`: the public stages that fit a model and draw rows from it.
- `evaluation`: the report, and the lines that end a run.
- `checks`: exact checks of the private table, for the operator alone.
- `recipes`: `aim` and `flaim`, each with its baselines. They spend the budget.
"""
