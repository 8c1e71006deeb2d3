"""Answers built on regions: reports, model order, response bands and simulation."""
