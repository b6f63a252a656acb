"""Real-world tracks and analyses. Each gives a table and a figure."""
