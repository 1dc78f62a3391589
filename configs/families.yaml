# Tries every member of the five families as it is, then tunes them, giving most trials to those that do best.
#   sheetlab sweep families --predictions PREDICTIONS --labels LABELS --out RUN
trials: 192
families: [threshold, precision, micro-hole, ribbon, adaptive]
