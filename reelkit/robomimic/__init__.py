"""robomimic's HDF5 format, which RoboCasa, MimicGen and LIBERO use too, read as episodes."""
