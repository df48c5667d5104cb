"""Published rivals and yardsticks. They run in the simulator only."""
