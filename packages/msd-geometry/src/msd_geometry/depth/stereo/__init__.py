"""Multi-view stereo, which needs no download."""
