"""A resumable run: plan the shards, search their images, publish the tables."""
