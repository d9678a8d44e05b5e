"""Plans the ncu engine's next attempt. It touches no file, clock or process."""
