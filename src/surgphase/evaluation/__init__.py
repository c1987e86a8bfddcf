"""How right labels are, and how well confidence foretells it."""
