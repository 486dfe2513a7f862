"""Core data types: the expression table, the sample design and the time course."""
