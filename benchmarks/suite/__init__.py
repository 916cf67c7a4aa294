"""The asv benchmarks: each subclass of `Group` is one table of docs/performance.md."""
