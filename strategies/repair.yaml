format: 1
strategies:
  default:
    description: Sheets with no tunnel and no cavity.
    steps:
      - threshold: {level: 0.45}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - repair_tunnels: {plug_radius: 2}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
