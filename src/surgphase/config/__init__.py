"""Every section of `params.yaml`."""
