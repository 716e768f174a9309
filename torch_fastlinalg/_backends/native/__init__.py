"""The ops on the library's own kernels.

Nothing here sees a tensor. Each function takes views and records launches, once for each shape of
input, into a program that later calls run with a single call into C++.
"""
