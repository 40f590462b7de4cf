"""What every layer uses: errors, names, the project's settings, the channel and parallel maps."""
