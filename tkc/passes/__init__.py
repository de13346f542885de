"""Passes from block IR to block IR, a file each. `pipeline` is the list that orders them."""
