"""`surgphase cut`: operations, or one phase of each, as videos that may leave the workspace."""
