"""The order of the stages, their keys, the engines that run them, and grids of studies."""
