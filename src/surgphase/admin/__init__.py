"""Making, upgrading, purging and mending a workspace, and the synthetic demo."""
