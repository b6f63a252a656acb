"""Take images through the attacks and the judge, and store the rows. See docs/architecture.md."""
