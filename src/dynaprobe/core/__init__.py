"""Errors, random streams, result files and other utilities that import no other dynaprobe package."""
