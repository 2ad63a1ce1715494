"""Steps that recount, cut, permute, merge and mark loops."""
