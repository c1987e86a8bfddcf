"""What the DVC stages hand on, and how their results are published."""
