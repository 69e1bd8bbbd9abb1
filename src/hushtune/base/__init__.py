"""What every layer uses. It knows nothing of privacy or of pipelines."""
