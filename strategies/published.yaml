format: 1
strategies:
  raw:
    description: The prediction as it is.
    steps:
      - threshold: {level: 0.5}
  public_notebook:
    description: The recipe of the most copied public notebook.
    steps:
      - hysteresis: {low: 0.5, high: 0.9}
      - anisotropic_closing: {z_radius: 3, plane_radius: 2}
      - remove_small_objects: {min_size: 100, connectivity: 6}
  median_vote:
    description: Tenth place's recipe.
    steps:
      - threshold: {level: 0.5}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
      - median_vote: {rounds: 8}
  first_place:
    description: The winner's recipe.
    steps:
      - threshold: {level: 0.26}
      - remove_small_objects: {min_size: 20000, connectivity: 26}
      - per_sheet_closing: {radius: 3}
      - height_map_patching
      - diagonal_plugging
      - fill_cavities: {connectivity: 6}
  host_baseline:
    description: The host's baseline, as others describe it; its exact parameters are not public.
    steps:
      - sheetness: {cut: 0.75, sigma: 2}
      - threshold: {level: 0.5}
