"""The private methods of a load, which are built as 'loads.NAME', and what they share."""
