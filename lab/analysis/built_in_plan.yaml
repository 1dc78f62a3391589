# Written by `python -m benchmarks.fit_built_in_plan`.
format: 1
verdict: Choosing by case gains 0.0077 over the single best strategy, default, cross-validated on 135 simulated cases 
  (95% interval +0.0040 to +0.0118). A sweep on your own cases, given as --run, is a better guide.
single_best: default
chooser:
  offsets: {default: 0.0, raw: 0.08908}
  output:
    topology: {weight: 0.49689, limit: 1.0}
    sheets: {weight: 0.01183, limit: 4.02535}
    components_share: {weight: 0.11933, limit: 0.66667}
    weighted_sheets: {weight: -0.0546, limit: 4.02535}
    pieces: {weight: -0.00553, limit: 3.78625}
    separation: {weight: 0.01752, limit: 4.64374}
    thickness: {weight: -0.12149, limit: 1.80338}
    odd_thickness: {weight: -0.14241, limit: 3.2104}
    agreement: {weight: 0.12553, limit: 0.92393}
    confidence: {weight: -0.25905, limit: 0.69154}
    dropped: {weight: -0.17356, limit: 0.99985}
  prediction:
    thickness:
      low: -1.79176
      usual: 0.12209
      high: 0.6634
      weights: {default: 0.0, raw: 0.08296}
    decisiveness:
      low: 0.0
      usual: 0.54602
      high: 1.0
      weights: {default: 0.0, raw: 0.05896}
    bimodality:
      low: 0.79292
      usual: 0.87918
      high: 1.0
      weights: {default: 0.0, raw: -0.34241}
validation:
  single_best: 0.868047
  chooser: 0.87579
  hindsight: 0.878185
  interval: [0.004036, 0.011823]
  cases: 135
  folds: 20
  grouped: false
