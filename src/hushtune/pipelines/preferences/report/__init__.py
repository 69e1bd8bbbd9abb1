"""Judging the tuned model, and the report on it."""
