format: 1
strategies:
  raw:
    description: The prediction as it is.
    steps:
      - threshold: {level: 0.5}
