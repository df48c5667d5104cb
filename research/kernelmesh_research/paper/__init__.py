"""The experiments of the OMKL paper, which `kernelmesh reproduce` runs."""
