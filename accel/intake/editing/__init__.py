"""Editing the rules as forms do: by text that is typed for one entry at a time."""
