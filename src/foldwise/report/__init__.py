"""The HTML report: its statistics, charts and page."""
