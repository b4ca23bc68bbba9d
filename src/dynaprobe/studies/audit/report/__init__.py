"""The audit's part of the report: its template, style sheet and charts."""
