"""Looking at rows: grep, browse, diff and hist."""
