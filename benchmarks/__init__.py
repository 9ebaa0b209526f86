"""`python -m benchmarks`: resumable beside the floor and its peers. See docs/performance.md."""
