"""What the GPU bundle's `run` does. tools/bundle.sh packs it."""
