"""The queue on Valkey: its connection, and all Lua."""
