"""What the passes that share memory have in common: sizes, the plan, and arenas in the text."""
