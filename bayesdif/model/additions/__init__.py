"""The parts that a model gets where the data call for them, so that misfit is not read as DIF."""
