"""Times pyops against the memory floor and against other libraries.

`python -m bench` prints the table and `pytest bench` runs the same rows under pytest-benchmark.
To add an operator, write a `rows(device)` like `pooling.rows.rows` and list it in `catalog`.
"""
