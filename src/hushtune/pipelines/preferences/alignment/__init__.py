"""From the released reward to synthetic pairs and a tuned model. It is all public."""
