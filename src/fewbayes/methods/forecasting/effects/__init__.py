"""What the other columns and the calendar do to a series: to its labels, and to its forecast."""
