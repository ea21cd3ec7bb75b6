"""Speed and memory, beside peers in the same run: `python -m benchmarks`. docs/performance.md has the method."""
