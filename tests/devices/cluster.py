"""A real Dask cluster that listens on loopback alone."""

import logging

from distributed import LocalCluster


def loopback_cluster(workers, scratch):
    # Even with no dashboard the scheduler serves HTTP, on every interface unless it is given an address.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(scratch),
        silence_logs=logging.CRITICAL,
    )
