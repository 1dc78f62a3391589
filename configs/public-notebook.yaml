# Tunes the public notebook's recipe: its two thresholds, its two radii and its size limit.
#   sheetlab sweep public-notebook --predictions PREDICTIONS --labels LABELS --out RUN
trials: 96
steps:
  - hysteresis:
      low: {min: 0.2, max: 0.7, step: 0.01}
      high: {min: 0.7, max: 0.96, step: 0.02}
  - anisotropic_closing:
      z_radius: {min: 0, max: 4}
      plane_radius: {min: 0, max: 3}
  - remove_small_objects:
      min_size: {min: 100, max: 20000, log: true}
      connectivity: 6
      spare_corners: false
