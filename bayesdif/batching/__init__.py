"""Many fits on Dask workers, resumed from their files. Start with `run.batch`."""
