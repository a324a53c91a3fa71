"""What everything shares: errors, files, devices, randomness, progress bars and pages."""
