"""Imports the LEACE fitter of concept-erasure."""

from unittest.mock import patch

# concept-erasure 0.2.4 applies `torch.jit.script`, which torch 2.16 lacks, to helpers that LEACE does not call.
with patch("torch.jit.script", lambda function: function, create=True):
    from concept_erasure import LeaceFitter

__all__ = ["LeaceFitter"]
