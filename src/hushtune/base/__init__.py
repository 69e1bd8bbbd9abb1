"""Utilities that every layer uses. They know nothing of privacy or of pipelines."""
