"""`hushtune benchmark`: the real releases on public data, with no ledger."""
