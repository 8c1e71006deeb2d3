"""The two kinds of region, and the rank of candidates in them."""
