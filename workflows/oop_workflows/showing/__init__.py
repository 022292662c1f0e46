"""Pictures of proposals: PNGs, a gallery, and the steps of the method on one image."""
