"""The public benchmarks, by name."""
