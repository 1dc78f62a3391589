# A sheetlab plan (88c77f50). A case's strategy may be changed to any name or file.
format: 1
name: plan
verdict: 'Every case gets the single best strategy, trial 3: testing a choice takes at least 6 cases.'
cases:
  case01:
    strategy: trial 3
    reason: The single best strategy; choosing by case is not known to do better.
    checksum: 467851054
  case02:
    strategy: trial 3
    reason: The single best strategy; choosing by case is not known to do better.
    checksum: 2833867558
single_best: trial 3
strategies:
  trial 3:
    steps:
      - threshold: {level: 0.55}
      - anisotropic_closing: {z_radius: 1, plane_radius: 1}
learned_from: {case01: 467851054, case02: 2833867558}
