"""From rows of chat and preference data, in each known layout, to prompts, votes and pairs."""
