"""The posterior mode, the samplers and their diagnostics."""
