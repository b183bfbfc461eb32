"""The pooling rows, and one module for each of their peers."""
