"""Reading prompts, votes and pairs from rows of chat and preference data, in each known layout."""
