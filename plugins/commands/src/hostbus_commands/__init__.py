"""The basic commands: running calls and turns, and looking at sessions and settings."""
