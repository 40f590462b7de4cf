"""Text to Arrow and back."""
