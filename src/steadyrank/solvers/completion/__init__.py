"""Robust matrix completion on blocks of entries. The matrix is never formed."""
