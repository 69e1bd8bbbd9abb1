"""Sites with different tasks train together: Assign-Then-Contrast (Dong et al., arXiv 2212.05789)."""
