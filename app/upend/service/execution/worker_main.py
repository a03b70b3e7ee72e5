"""The entry point of a `workers.WorkerProcess`."""

import os
from functools import partial
from multiprocessing.connection import Connection

from upend.common.child_process import run_as_child


def main(channel: Connection) -> None:
    """Receive the settings, then reply to each `Job` with frames, heartbeats (None) and a `JobResult`."""
    from upend.service.execution.jobs import run_job
    from upend.skills.bundle import Bundle

    bundle_path, timeout_s, niceness = channel.recv()
    bundle = Bundle.load(bundle_path)
    bundle.policy(bundle.default_policy)
    send_heartbeat = partial(channel.send, None)
    send_heartbeat()
    # The priority is lowered after start-up, which a busy machine would otherwise prolong.
    os.nice(niceness)
    while True:
        channel.send(run_job(bundle, channel.recv(), timeout_s, channel.send, send_heartbeat))


if __name__ == "__main__":
    run_as_child(main)
