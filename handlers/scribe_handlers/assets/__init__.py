"""A search index and thumbnails of the files on a default branch: see docs/built-in/assets.md."""
