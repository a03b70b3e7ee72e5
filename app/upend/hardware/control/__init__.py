"""The arm's own process: the compliance law and the safety envelope, at the arm's cycle."""
