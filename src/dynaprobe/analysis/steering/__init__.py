"""Jacobian inversion, the shared subspace, and edits read out from the hidden state."""
