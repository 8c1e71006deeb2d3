"""Bands on the responses of a model, over all the θ of a region."""
