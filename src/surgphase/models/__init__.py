"""The networks and their priors: tensors in, tensors out."""
