"""From depth images and meshes to measured objects."""
