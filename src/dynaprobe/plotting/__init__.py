"""The figure style, and the plot elements that the studies share."""
