"""Work on echoes alone: conditioning them, bringing them to the devices, and estimating filters from them."""
