"""The process that runs a cell's camera, gripper, tracker and policy."""
