"""The HTML report, which combines the studies' result files in one offline page."""
