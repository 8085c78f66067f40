"""Cases for the classifiers and the sampler: from the user's container to arrays, and back."""
