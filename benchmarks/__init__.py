"""Speed and memory benchmarks against other libraries. Run ``python -m benchmarks --help`` in a checkout."""
