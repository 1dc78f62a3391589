"""SurfaceDice, VOI, Betti matching and their composite."""
