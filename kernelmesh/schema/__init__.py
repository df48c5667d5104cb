"""What a sample is: values, times, the schema, its inference, and encoding against it."""
