"""The ready sweeps, as YAML."""
