"""From a recording's bytes to frames with true times."""
