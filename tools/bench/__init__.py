"""Times kiln's ops beside PyTorch and JAX. Run it with tools/bench.sh."""
