"""Questions about programs: what is known where, what is accessed, and what depends on what."""
