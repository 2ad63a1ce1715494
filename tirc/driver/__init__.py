"""What puts the parts together: pipelines, the pass manager, the Python interface and golden tests.

Nothing here prints. Results and diagnostics are data, which `tirc.report` renders.
"""
