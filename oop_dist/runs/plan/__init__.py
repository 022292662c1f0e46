"""From a listing and a manifest to a change of plan. Nothing here reads or writes storage."""
