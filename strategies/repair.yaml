format: 1
strategies:
  default:
    description: Trace each sheet through bundles and gaps, redraw it alone, and leave no tunnel and no cavity.
    steps:
      - refit_sheets
      - repair_tunnels
  repair_in_place:
    description: Keep the model's own voxels; only part touching sheets, plug holes and cut what loops remain.
    steps:
      - threshold: {level: 0.45}
      - separate_sheets
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - repair_tunnels
      - remove_small_objects: {min_size: 3000, connectivity: 6}
