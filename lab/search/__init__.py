"""From a config to a ranking that holds up: the search space, its rounds of trials, and the RUN folder."""
