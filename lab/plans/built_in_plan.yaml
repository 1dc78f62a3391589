# Written by `python -m benchmarks.fit_built_in_plan`.
format: 1
verdict: Choosing by case gains 0.0065 over the single best strategy, default, cross-validated on 162 simulated cases 
  (95% interval +0.0025 to +0.0106). A sweep on your own cases, given as --run, is a better guide.
single_best: default
chooser:
  offsets: {default: 0.0, raw: 0.04065}
  output:
    topology: {weight: 0.08288, limit: 0.98}
    tunnels: {weight: 0.00357, limit: 7.0067}
    specks: {weight: -0.00389, limit: 5.34711}
    sheets: {weight: -0.01971, limit: 3.91202}
    components_share: {weight: -0.0417, limit: 0.66667}
    weighted_sheets: {weight: 0.01642, limit: 3.91202}
    pieces: {weight: -0.01588, limit: 2.56495}
    separation: {weight: -0.01253, limit: 3.39331}
    thickness: {weight: 0.00364, limit: 1.80025}
    odd_thickness: {weight: -0.04472, limit: 3.21038}
    agreement: {weight: -0.23302, limit: 0.53893}
    confidence: {weight: -0.02515, limit: 0.44252}
    dropped: {weight: -0.29063, limit: 0.31967}
    invented: {weight: 0.00727, limit: 1.0}
  prediction:
    thickness:
      low: -1.79176
      usual: 0.31634
      high: 1.15524
      weights: {default: 0.0, raw: 0.00128}
    decisiveness:
      low: 0.0
      usual: 0.60739
      high: 1.0
      weights: {default: 0.0, raw: 0.00122}
    bimodality:
      low: 0.78093
      usual: 0.89968
      high: 1.0
      weights: {default: 0.0, raw: -0.12484}
validation:
  single_best: 0.85446
  chooser: 0.860924
  hindsight: 0.864201
  interval: [0.002539, 0.010596]
  cases: 162
  folds: 20
  grouped: false
