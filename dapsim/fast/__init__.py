"""The fast engine: compiles the IR to fused, vectorised, threaded loops."""
