"""What all packages stand on: files, hashes, tables, the Timeline and a workspace's paths."""
