"""One module for each verb. Each composes loading, measuring and statistics."""
