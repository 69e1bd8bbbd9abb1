"""Estimating a schema from the private table when none is given, and widening it to later batches.

Three modules are handed private rows, one for each unit, and pass them to `privacy.mechanisms.histograms`:
`private` for the first estimate, and `outside` and `widening` for a batch. `estimation` and `binning` turn
the noisy counts into columns.
"""
