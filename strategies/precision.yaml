format: 1
strategies:
  precision_calibrated:
    description: Raise the cut where a model predicts too much, and keep only confident, sizeable sheets.
    steps:
      - calibrated_threshold: {share: 0.14, low: 0.5, high: 0.9}
      - component_refinement: {relative_level: 0.5, min_confidence: 0.7}
      - size_and_extent_filter: {min_size: 3000}
      - remove_small_objects: {min_size: 3000, connectivity: 6}
  precision_opened:
    description: Very confident seeds, an opening against thin bridges, and strict size and extent.
    steps:
      - hysteresis: {low: 0.45, high: 0.95}
      - morphological_cleanup: {opening: 1, closing: 0}
      - median_vote: {rounds: 2}
      - size_and_extent_filter: {min_size: 3000}
