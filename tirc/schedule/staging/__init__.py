"""Steps that pass a buffer through a cache, or say how a temporary is stored."""
