"""The block-move rows, and one module for each of their peers."""
