"""The command line. Each command imports its heavy libraries when it runs."""
