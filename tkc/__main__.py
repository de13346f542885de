"""`python -m tkc` is the `tkc` command."""

from tkc.cli import main

if __name__ == "__main__":
    main()
