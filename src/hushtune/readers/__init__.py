"""From sources and containers to rows. It knows no pipeline."""
