"""The CNN, which turns pictures into features."""
