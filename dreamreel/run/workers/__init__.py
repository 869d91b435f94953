"""The classes that do a run's jobs. Each loads its model once, and then takes jobs."""
