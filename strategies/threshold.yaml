format: 1
strategies:
  threshold_plain:
    description: One cut, then a size filter.
    steps:
      - threshold: {level: 0.5}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
  threshold_seeded:
    description: A lower cut that must hold a confident voxel, then a size filter.
    steps:
      - hysteresis: {low: 0.45, high: 0.9}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
