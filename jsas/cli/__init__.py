"""The commands: flags in, files out, and no mathematics."""
