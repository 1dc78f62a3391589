"""Running a strategy on a zarr volume of any size, block by block."""
