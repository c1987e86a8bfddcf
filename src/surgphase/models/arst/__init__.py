"""ARST (Zou et al., 2022), the optional second live model."""
