format: 1
single_best: default
