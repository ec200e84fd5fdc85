"""The benchmark that `scripts/bench` runs. docs/reference/performance.md gives its method."""
