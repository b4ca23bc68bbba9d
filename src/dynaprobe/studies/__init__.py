"""One package per study. No study imports another, and `registry` lists them all."""
