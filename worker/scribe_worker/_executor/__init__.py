"""The processes that run handlers, and the template that forks them."""
