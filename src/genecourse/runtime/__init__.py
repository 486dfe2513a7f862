"""Execution support: compiled kernels, SIMD, threads, memory limits, hashing and atomic writes."""
