format: 1
strategies: {}
