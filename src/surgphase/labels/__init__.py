"""From annotation files to timelines."""
