"""Prints how a fresh server's time and memory grow with names, streams and data."""

from serving import Server

MIB = 1 << 20

# Streams, names, batches, and the values in each.
LOADS = {
    "10,000 names of 4,096 values": (1, 10_000, 10_000, 4096),
    "100,000 names of 4,096 values": (1, 100_000, 100_000, 4096),
    "4,000 names of a million values": (1, 4000, 4000, MIB),
    "20 streams of 64 MiB": (20, 100, 20 * 64, MIB // 4),
    "200 streams of 64 MiB": (200, 100, 200 * 64, MIB // 4),
    "1 GiB in tensors of 16 MiB": (1, 8, 64, 4 * MIB),
    "10 GiB in tensors of 16 MiB": (1, 8, 640, 4 * MIB),
}


def main() -> None:
    print("| Load | Time until durable | Server's peak memory | Above an idle server's |")
    print("|---|---|---|---|")
    for title, load in LOADS.items():
        streams, names = load[:2]
        with Server() as server:
            idle = server.peak_bytes()
            seconds, peak = server.load(*load), server.peak_bytes()
        if names >= 1000:
            share = f"{(peak - idle) / names / 1024:.0f} KiB a name"
        else:
            share = f"{(peak - idle) / streams / MIB:.1f} MiB a stream"
        print(f"| {title} | {seconds:.2f} s | {peak / MIB:,.0f} MiB | {share} |", flush=True)


if __name__ == "__main__":
    main()
