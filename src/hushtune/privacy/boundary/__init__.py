"""The vault, and the ways out of it: stored releases, guarded errors and the statement."""
