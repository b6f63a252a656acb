"""The contestants: detectors, defenses and checkpoint cards. Nothing here imports aigibench."""
