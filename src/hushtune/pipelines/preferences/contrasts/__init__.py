"""Public replies that differ in one known way. They cost no budget, since no private text is in them."""
