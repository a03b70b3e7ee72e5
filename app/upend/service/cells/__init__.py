"""Robot cells as the service runs them: state, reservations and trial recording."""
