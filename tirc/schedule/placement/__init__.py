"""Steps that move a block to its producers or its consumers, or dissolve it into them."""
