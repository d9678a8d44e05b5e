"""What ncu and nsys print (CSV, summaries, console logs), in the state in which people keep it."""
