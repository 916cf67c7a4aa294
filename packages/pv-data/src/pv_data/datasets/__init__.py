"""Public data sets, read in the layouts that people download and prepared once into a cache."""
