# The widest search: the published recipes, the repairs and the five families, each tuned; the default with optional
# steps around it; and a chain that can be built from any operation. Give it hours, or a --time-budget.
#   sheetlab sweep everything --predictions PREDICTIONS --labels LABELS --out RUN
trials: 1000
families: [published, repair, threshold, precision, micro-hole, ribbon, adaptive]
strategies:
  - name: around_default
    steps:
      - optional: &filter
          one_of:
            - gaussian_smoothing
            - probability_diffusion
            - edge_preserving_diffusion
            - probabilistic_closing
            - adaptive_equalisation
            - sheetness
      - strategy: default
      - optional: &selection
          one_of: [size_and_extent_filter, keep_top_k, remove_fragments, edge_spanning_filter]
      - optional: fill_cavities

  - name: any_operation
    steps:
      - optional: *filter
      - one_of: [threshold, hysteresis, calibrated_threshold, topology_threshold, connected_threshold, refit_sheets]
      - remove_small_objects
      - optional:
          one_of: [morphological_cleanup, median_vote, component_refinement, sheet_thinning, watershed_extension]
      - optional:
          one_of: [separate_sheets, merge_prevention, anti_bifurcation, graph_merging, aggressive_connection]
      - optional:
          one_of:
            - anisotropic_closing
            - per_sheet_closing
            - adaptive_closing
            - slice_continuity
            - directional_hole_filling
            - height_map_patching
      - optional: diagonal_plugging
      - repair_tunnels
      - optional: *selection
      - optional:
          one_of: [fill_cavities, fill_small_holes]
