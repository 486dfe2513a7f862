"""The command-line interface. Commands parse options, call the library and print a summary.

Library modules are imported inside functions, so that ``--help`` does not load NumPy.
"""
