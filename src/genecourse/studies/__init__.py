"""The evaluations of the two papers, runnable on any data and with user-defined methods."""
