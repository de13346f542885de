"""Tools that are built on the compiler."""
