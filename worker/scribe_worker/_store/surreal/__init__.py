"""The store on SurrealDB: all SurrealQL, and all of that database's formats."""
