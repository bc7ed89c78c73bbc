"""The GPU engine: translates the IR to JAX, and leaves fusion and scheduling to XLA."""
