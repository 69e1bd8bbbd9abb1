"""The public stages that turn noisy marginals into rows: `fitting` fits a model, and `synthesis` samples."""
