"""Steps over a whole, finished graph."""
