format: 1
strategies:
  adaptive_cut:
    description: The cut, and each sheet's closing, that leave the fewest tunnels and cavities.
    steps:
      - topology_threshold: {low: 0.5, high: 0.7}
      - median_vote: {rounds: 3}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - adaptive_closing: {max_radius: 3}
      - fill_cavities
  adaptive_regrow:
    description: Part the sheets at the strict cut with the fewest faults, then grow them back without contact.
    steps:
      - topology_threshold: {low: 0.55, high: 0.75}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - watershed_extension: {low: 0.45}
      - median_vote: {rounds: 3}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - fill_cavities
