"""Judging the synthetic rows, from releases and public rows alone: the report, and a run's last lines."""
