%YAML:1.0
---
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 4.2425e+02, 0., 4.235e+02, 0., 4.2475e+02, 2.395e+02, 0., 0., 1. ]
