"""What tuning must not take from a model: the refusals and the right answers of its base."""
