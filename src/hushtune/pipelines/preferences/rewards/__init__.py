"""Using the released rewards, whichever recipe made them: scoring replies, and testing on labelled pairs."""
