"""One module an annotation format. `registry` chooses among them."""
