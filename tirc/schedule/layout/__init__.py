"""Steps that give a buffer or a block another shape, and those that deal with the padding."""
