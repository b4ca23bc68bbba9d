"""Readers for users' files and in-memory tables."""
