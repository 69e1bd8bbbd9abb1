"""Exact checks of the private table. They run only in an operator's command, and nothing is published.

The one exception is the check of a batch's header, which no row decides.
"""
