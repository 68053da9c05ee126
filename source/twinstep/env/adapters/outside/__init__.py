"""Tasks named `gym:ID`: Gymnasium environments, which run in worker processes."""
