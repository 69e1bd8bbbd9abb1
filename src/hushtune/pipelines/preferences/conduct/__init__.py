"""The prompts on which a tuned model must keep the refusals and the right answers of its base."""
