"""The asyncio shell that both services share."""
