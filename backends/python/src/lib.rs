//! Lambdas in Python.
