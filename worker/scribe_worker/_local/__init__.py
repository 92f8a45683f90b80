"""The local database and Valkey behind `dev` and the tests."""
