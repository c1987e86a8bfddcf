"""`outputs/report.html`, and the tables of cases and segments. Nothing here imports torch."""
