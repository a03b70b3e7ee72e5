"""Object pose tracking from RGB-D frames, and calibration of the camera that provides them.

Lengths are in metres and angles in radians. `a_to_b` is the (4, 4) transform that maps coordinates in frame
`a` to frame `b`. A pose of shape (7,) is a position followed by a (w, x, y, z) quaternion.
"""
