"""Probes, erasers, layer similarity and sparse autoencoders, which read or change the sites of a model."""
