"""`audit`: the ladder for a few detectors on one set of images, as a page in plain words."""
