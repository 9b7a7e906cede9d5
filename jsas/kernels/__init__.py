"""Gather and scatter: one delay formula, one primitive, and a file for each back end."""
