header:
  stamp:
    sec: 1700000000
    nanosec: 0
  frame_id: camera_depth_optical_frame
height: 480
width: 848
distortion_model: plumb_bob
d: [0.0, 0.0, 0.0, 0.0, 0.0]
k:
- 424.25
- 0.0
- 423.5
- 0.0
- 424.75
- 239.5
- 0.0
- 0.0
- 1.0
roi:
  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
---
