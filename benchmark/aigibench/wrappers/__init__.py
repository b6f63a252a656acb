"""How the attacks and the judge call a module: as a margin, in batches, and over random draws."""
