"""Analyses of a model that do not depend on a study."""
