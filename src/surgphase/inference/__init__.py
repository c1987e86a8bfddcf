"""A trained model at work, outside any workspace."""
