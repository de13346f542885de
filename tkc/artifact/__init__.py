"""What the compiler writes and a launcher reads: the manifest, and the C launcher."""
