"""How the worker is watched: events, logs, metrics, traces and the heartbeat."""
