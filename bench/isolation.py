"""Prints what large tensors, large calls and crowds cost the server and its other users."""

import sys

import budget
import crowd
import storage
import waits

PARTS = {
    "waits": waits.rows,
    "snapshots": storage.snapshot_rows,
    "writes": storage.write_rows,
    "memory": budget.rows,
    "crowd": crowd.rows,
}


def main() -> None:
    chosen = sys.argv[1:] or list(PARTS)
    if not set(chosen) <= PARTS.keys():
        sys.exit(f"the parts are {', '.join(PARTS)}")
    print("| Work | Ours | Beside | Ratio | Target |\n|---|---|---|---|---|")
    for part in chosen:
        for row in PARTS[part]():
            print(row, flush=True)


if __name__ == "__main__":
    main()
