"""The methods that turn a private table into noisy marginals: `aim` at one site, and `flaim` across sites.

Each folder's docstring explains its method and its privacy claim. `choice` alone chooses among them.
"""
