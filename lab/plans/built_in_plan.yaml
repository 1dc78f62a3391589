# Written by `python -m benchmarks.fit_built_in_plan`.
format: 1
verdict: Choosing by case gains 0.0078 over the single best strategy, default, cross-validated on 135 simulated cases 
  (95% interval +0.0042 to +0.0116). A sweep on your own cases, given as --run, is a better guide.
single_best: default
chooser:
  offsets: {default: 0.0, raw: 0.07482}
  output:
    topology: {weight: 0.37063, limit: 1.0}
    specks: {weight: -0.00268, limit: 5.9108}
    sheets: {weight: 0.03883, limit: 4.02535}
    components_share: {weight: 0.31297, limit: 0.66667}
    weighted_sheets: {weight: -0.08429, limit: 4.02535}
    pieces: {weight: -0.01058, limit: 3.78625}
    separation: {weight: 0.01863, limit: 4.64369}
    thickness: {weight: -0.10776, limit: 1.80324}
    odd_thickness: {weight: -0.18704, limit: 3.2104}
    agreement: {weight: 0.12638, limit: 0.92363}
    confidence: {weight: -0.24776, limit: 0.69145}
    dropped: {weight: -0.11716, limit: 0.99984}
  prediction:
    thickness:
      low: -1.79176
      usual: 0.12209
      high: 0.6634
      weights: {default: 0.0, raw: 0.08257}
    decisiveness:
      low: 0.0
      usual: 0.54602
      high: 1.0
      weights: {default: 0.0, raw: 0.0726}
    bimodality:
      low: 0.79292
      usual: 0.87918
      high: 1.0
      weights: {default: 0.0, raw: -0.40302}
validation:
  single_best: 0.868385
  chooser: 0.876156
  hindsight: 0.878431
  interval: [0.00421, 0.011638]
  cases: 135
  folds: 20
  grouped: false
