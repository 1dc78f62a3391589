format: 1
strategies:
  micro_hole_plug:
    description: Plug pinholes and small voids, and change nothing else.
    steps:
      - threshold: {level: 0.5}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - directional_hole_filling: {max_width: 6}
      - diagonal_plugging
      - fill_small_holes: {max_size: 64}
  micro_hole_seal:
    description: Close each sheet alone, and smooth what is left.
    steps:
      - threshold: {level: 0.5}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - per_sheet_closing: {radius: 3}
      - median_vote: {rounds: 2}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - fill_cavities
