"""A user's own data: a table with a row for each image."""
