image_width: 848
image_height: 480
camera_name: depth
camera_matrix:
  rows: 3
  cols: 3
  data: [424.25, 0, 423.5, 0, 424.75, 239.5, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [0, 0, 0, 0, 0]
