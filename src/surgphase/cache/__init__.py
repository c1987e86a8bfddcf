"""Each video's pictures and features, and the executor that fills them in."""
