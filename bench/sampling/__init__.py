"""The sampling rows, and one module for each of their peers."""
