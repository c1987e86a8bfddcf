"""`surgphase annotate`: a local server, and the page that it serves from `page_files/`."""
