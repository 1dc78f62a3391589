# Written by `python -m benchmarks.fit_built_in_plan`.
format: 1
verdict: Choosing by case gains 0.0077 over the single best strategy, default, cross-validated on 135 simulated cases 
  (95% interval +0.0040 to +0.0118). A sweep on your own cases, given as --run, is a better guide.
single_best: default
chooser:
  offsets: {default: 0.0, raw: 0.09351, host_baseline: 0.06553}
  output:
    topology: {weight: 0.41996, limit: 1.0}
    specks: {weight: -0.00202, limit: 5.9108}
    sheets: {weight: -0.01749, limit: 4.02535}
    pieces: {weight: -0.00889, limit: 3.78625}
    separation: {weight: 0.01776, limit: 4.64374}
    thickness: {weight: -0.13051, limit: 1.80338}
    odd_thickness: {weight: -0.1476, limit: 3.2104}
    agreement: {weight: 0.14363, limit: 0.92393}
    confidence: {weight: -0.27526, limit: 0.69154}
    dropped: {weight: -0.16112, limit: 0.99985}
  prediction:
    thickness:
      low: -1.79176
      usual: 0.12209
      high: 0.6634
      weights: {default: 0.0, raw: 0.0816, host_baseline: 0.06148}
    decisiveness:
      low: 0.0
      usual: 0.54602
      high: 1.0
      weights: {default: 0.0, raw: 0.0609, host_baseline: 0.04855}
    bimodality:
      low: 0.79292
      usual: 0.87918
      high: 1.0
      weights: {default: 0.0, raw: -0.35637, host_baseline: -0.29534}
validation:
  single_best: 0.868047
  chooser: 0.87579
  hindsight: 0.878185
  interval: [0.004036, 0.011823]
  cases: 135
  folds: 20
  grouped: false
