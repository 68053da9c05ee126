"""Tasks, their terms, and the step loop that runs them."""
