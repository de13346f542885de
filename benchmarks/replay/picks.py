"""The configuration that each autotuner is held to, so that every run races the same launches."""

from pathlib import Path

import yaml

Picks = dict[str, str]  # from a kernel and its tuning key, to a configuration

FILE = Path(__file__).with_name("picks.yaml")


def read_picks() -> dict[str, Picks]:
    """The picks of each workload."""
    return yaml.safe_load(FILE.read_text(encoding="utf-8"))


def write_picks(picks: dict[str, Picks]) -> None:
    text = yaml.safe_dump(picks, width=1000)
    FILE.write_text(f"# Rewritten by `--tune`.\n{text}", encoding="utf-8")
