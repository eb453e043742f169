"""Linked tables: opening them, and finding their keys, references and shared values."""
