"""What runs in a worker process. It needs Python 3.9, Gymnasium and NumPy, and imports nothing else of twinstep."""
