"""Models, checkpoints and run folders on disk, and what older files meant."""
