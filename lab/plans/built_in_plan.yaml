# Written by `python -m benchmarks.fit_built_in_plan`.
format: 1
verdict: Choosing by case gains 0.0073 over the single best strategy, default, cross-validated on 162 simulated cases 
  (95% interval +0.0033 to +0.0117). A sweep on your own cases, given as --run, is a better guide.
single_best: default
chooser:
  offsets: {default: 0.0, raw: 0.04366}
  output:
    topology: {weight: 0.03907, limit: 0.97917}
    tunnels: {weight: 0.00096, limit: 7.0067}
    specks: {weight: 0.00406, limit: 5.26269}
    sheets: {weight: -0.02027, limit: 3.8712}
    components_share: {weight: -0.03411, limit: 0.66667}
    weighted_sheets: {weight: 0.01971, limit: 3.8712}
    pieces: {weight: -0.03259, limit: 2.48491}
    separation: {weight: -0.00685, limit: 3.29398}
    thickness: {weight: 0.00301, limit: 1.77057}
    odd_thickness: {weight: -0.03682, limit: 3.20995}
    agreement: {weight: -0.23295, limit: 0.55122}
    confidence: {weight: -0.05228, limit: 0.4425}
    dropped: {weight: -0.25413, limit: 0.34769}
    invented: {weight: 0.08885, limit: 1.0}
  prediction:
    thickness:
      low: -1.79176
      usual: 0.31634
      high: 1.15524
      weights: {default: 0.0, raw: 0.00386}
    decisiveness:
      low: 0.0
      usual: 0.60739
      high: 1.0
      weights: {default: 0.0, raw: -0.00391}
    bimodality:
      low: 0.78093
      usual: 0.89968
      high: 1.0
      weights: {default: 0.0, raw: -0.06408}
validation:
  single_best: 0.85815
  chooser: 0.865491
  hindsight: 0.867924
  interval: [0.00327, 0.01166]
  cases: 162
  folds: 20
  grouped: false
