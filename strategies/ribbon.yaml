format: 1
strategies:
  ribbon_vote:
    description: Let neighbouring slices vote, and keep what runs from face to face.
    steps:
      - threshold: {level: 0.5}
      - slice_continuity: {radius: 2}
      - median_vote: {rounds: 3}
      - edge_spanning_filter: {min_faces: 2}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
  ribbon_smooth:
    description: Smooth along z, join the pieces of each sheet, and keep what is tall.
    steps:
      - gaussian_smoothing: {z_sigma: 2, y_sigma: 0.5, x_sigma: 0.5}
      - threshold: {level: 0.5}
      - graph_merging
      - size_and_extent_filter: {min_z_span: 32}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
