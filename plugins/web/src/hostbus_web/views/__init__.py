"""The console's own pages, which are made of the same blocks as a plugin's."""
