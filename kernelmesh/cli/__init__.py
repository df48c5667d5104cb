"""The `kernelmesh` command."""
