"""The use cases: register objects, schedule and run trials, compute statistics. Each owns its transaction."""
