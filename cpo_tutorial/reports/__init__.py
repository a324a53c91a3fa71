"""From a table to an answer: which loss to use, and what a model says of new images."""
