"""What a build script sees: the urd object and the daemon's client."""
