"""What pyops costs and saves through C, PyTorch, JAX and CuPy: `python -m bench.frameworks`."""
