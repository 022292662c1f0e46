"""Run an `oop` command on Slurm: keep some jobs of Dask workers in the queue until the command ends.

    pip install '.[dask]' dask-jobqueue cryptography
    python infra/slurm.py --jobs 16 --cores 16 --time 4:00:00 -- oop run /data/photos -o /data/proposals

Start it on a node that the workers can reach, in a folder that they share, and under tmux or in a one-core job of its
own. Other settings of the jobs, such as modules to load, go in ~/.config/dask/jobqueue.yaml.
"""

import argparse
import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
from asyncio.subprocess import Process

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

SECONDS_BETWEEN_CHECKS = 10
MEGABYTES_PER_CORE = 1500


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, required=True, help="how many jobs to keep queued or running")
    parser.add_argument("--cores", type=int, default=16, help="for each job, with a worker on each (default: 16)")
    parser.add_argument("--memory", help="for each job, such as 24GB (default: 1.5 GB a core)")
    parser.add_argument("--time", default="4:00:00", help="each job's time limit (default: 4:00:00)")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network interface that the nodes share, such as ib0")
    parser.add_argument("--logs", default="slurm-logs", help="a shared folder for the jobs' logs and their TLS key")
    parser.add_argument("command", nargs="+", help="after --, an oop command that takes --address")
    options = parser.parse_args()
    if min(options.jobs, options.cores) < 1:
        parser.error("--jobs and --cores must be at least 1")
    return options


def new_cluster(options: argparse.Namespace, security: Security) -> SLURMCluster:
    logs = os.path.abspath(options.logs)
    os.makedirs(logs, exist_ok=True)
    return SLURMCluster(
        job_name="oop",
        cores=options.cores,
        processes=options.cores,
        memory=options.memory or f"{options.cores * MEGABYTES_PER_CORE}MB",
        walltime=options.time,
        queue=options.partition,
        account=options.account,
        interface=options.interface,
        log_directory=logs,
        # Without TLS, anyone on the cluster could run code as you, and read the storage keys in the tasks.
        security=security,
        shared_temp_directory=logs,
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # A job's workers share its memory, so one may take more than its part for a large image.
        worker_extra_args=["--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        silence_logs=logging.CRITICAL,  # The scheduler would report each lost task as an error.
        asynchronous=True,
    )


async def start_driver(command: list[str], address: str, security: Security) -> Process:
    keys = {
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": security.tls_ca_file,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": security.tls_client_cert,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": security.tls_client_key,
    }
    driver = await asyncio.create_subprocess_exec(*command, "--address", address, env=os.environ | keys)
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(stop, end, driver)
    return driver


def end(driver: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        driver.terminate()


async def ended_jobs(cluster: SLURMCluster) -> list[str]:
    """Those of the cluster's jobs that are neither queued nor running; none if Slurm does not answer just now."""
    command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
    listing = await asyncio.to_thread(subprocess.run, command, stdout=subprocess.PIPE, text=True)
    alive = listing.stdout.split()
    return [name for name, job in cluster.workers.items() if job.job_id not in alive and listing.returncode == 0]


async def keep_jobs(cluster: SLURMCluster, jobs: int, driver: Process) -> bool:
    """Replace the jobs that end, which Dask's `adapt` does not do. Returns False if they end with no worker started."""
    has_had_workers, ended_in_all = False, 0
    while True:
        # Waiting first lets a command that is mistyped, or has nothing to do, end before any job is submitted.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(driver.wait(), SECONDS_BETWEEN_CHECKS)
            return True
        ended = await ended_jobs(cluster)
        ended_in_all += len(ended)
        has_had_workers |= bool(cluster.scheduler.workers)
        if ended_in_all >= jobs and not has_had_workers:
            return False
        try:
            await cluster.scale_down(ended)
            await cluster.scale(jobs=jobs)
            await cluster
        except RuntimeError as refusal:  # It quotes sbatch. The job counts as ended, so it is tried again.
            print(refusal, file=sys.stderr)


async def main(options: argparse.Namespace) -> int:
    # The command retries lost tasks itself, and finds the image to blame.
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    security = Security.temporary()
    async with new_cluster(options, security) as cluster:
        driver = await start_driver(options.command, cluster.scheduler_address, security)
        try:
            if not await keep_jobs(cluster, options.jobs, driver):
                print(f"Error: The jobs ended before any worker started; see {options.logs}.", file=sys.stderr)
        finally:
            end(driver)
            status = await driver.wait()
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main(parse_options())))
