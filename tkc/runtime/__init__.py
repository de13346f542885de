"""The loader: bind a caller's arguments, check them, choose an entry, and launch it."""
