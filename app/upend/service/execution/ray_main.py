"""The Ray driver. It is a separate process because Ray terminates a driver that loses its head node."""

import threading
from multiprocessing.connection import Connection
from typing import Any

from upend.common.child_process import run_as_child
from upend.errors import UpendError


def main(channel: Connection) -> None:
    """Send the cluster's core count, then reply to each `(job_id, job)`. A `job` of None cancels `job_id`.

    A reply is `(job_id, JobResult)`, or `(job_id, message)` if the worker was lost.
    """
    from upend.service.execution.jobs import Job, JobResult
    from upend.service.execution.ray_cluster import connect_to_cluster, pack_files
    from upend.service.execution.ray_task import NodeContext, describe_versions, run_on_node
    from upend.skills.bundle import Bundle
    from upend.skills.manifest import MANIFEST_FILENAME

    address, bundle_path, timeout_s = channel.recv()
    try:
        bundle = Bundle.load(bundle_path)
        ray = connect_to_cluster(address)
    except UpendError as error:
        return channel.send(error)
    file_names = [name for network in bundle.manifest.networks.values() for name in network.files]
    files = ray.put(pack_files(bundle.path, [*file_names, MANIFEST_FILENAME]))
    node_context = NodeContext(describe_versions(), bundle.hash, timeout_s, files)
    # The queue counts a trial's attempts, so Ray must not retry.
    remote_function = ray.remote(num_cpus=1, max_retries=0)(run_on_node)
    running_tasks: dict[int, Any] = {}
    send_lock = threading.Lock()

    def forward_reply(job_id: int, job: Job) -> None:
        reply: JobResult | str
        try:
            reply = ray.get(running_tasks[job_id])
        except ray.exceptions.RayTaskError as error:  # The node cannot load the bundle.
            reply = JobResult.from_error(job, error.cause)
        except Exception as error:
            reply = f"The Ray worker died, or gave no answer in {timeout_s:g} s ({type(error).__name__})."
        del running_tasks[job_id]
        with send_lock:
            channel.send((job_id, reply))

    channel.send(int(ray.cluster_resources().get("CPU", 0)))
    while True:
        job_id, job = channel.recv()
        if job is not None:
            running_tasks[job_id] = remote_function.remote(node_context, job)
            threading.Thread(target=forward_reply, args=(job_id, job), daemon=True).start()
        elif (reference := running_tasks.get(job_id)) is not None:
            ray.cancel(reference, force=True)


if __name__ == "__main__":
    run_as_child(main)
