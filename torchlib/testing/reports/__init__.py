"""A run as text, JUnit XML or HTML."""
