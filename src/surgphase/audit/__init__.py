"""A random sample of the machine's labels, judged blind, and the figures that rest on it."""
