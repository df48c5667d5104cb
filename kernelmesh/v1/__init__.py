"""Code generated from `protos/` by `protos/generate`."""
