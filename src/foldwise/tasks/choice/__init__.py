"""Multiple choice and preference."""
