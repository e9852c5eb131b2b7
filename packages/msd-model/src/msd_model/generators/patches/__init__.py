"""Diffusion whose denoiser is computed from the memory's own patches. It needs no weights."""
