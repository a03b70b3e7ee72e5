"""Sources of frames: a RealSense, its recordings, and the emulated cell's camera."""
