# Tunes the default's two steps to your model and labels. A trial takes under a second a case.
#   sheetlab sweep repair --predictions PREDICTIONS --labels LABELS --out RUN
trials: 48
steps:
  - refit_sheets
  - repair_tunnels: {tiles: true}
