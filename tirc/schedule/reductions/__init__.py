"""Steps that take a reduction apart: into its init and its updates, or into partial results."""
