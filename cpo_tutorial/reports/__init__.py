"""Every page, table and verdict that a user reads. Nothing here trains."""
