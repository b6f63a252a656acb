"""StealthDiffusion (Zhou et al. 2024). These modules need the `diffusers` extra."""
