"""The preferences pipeline: private preference pairs in; synthetic pairs, an aligned model and a verdict out.

Private data is read in `recipes/` (the reward), `topics/` and `finetune/`, each of which states its own
privacy claim, with the help of `units`, `embedding` and `holdout`. `rewards/`, `alignment/` and `report/` use
releases and public text alone.
"""
