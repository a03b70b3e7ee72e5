"""The entry point of a `plugin_processes.PluginProcess`."""

from multiprocessing.connection import Connection

from upend.common.child_process import run_as_child
from upend.errors import UpendError
from upend.service.inference.openpi import PolicySession
from upend.skills.features import Features
from upend.skills.plugins.version import Plugin


def main(channel: Connection) -> None:
    """Start an episode for each `Features`, and step it for each `bytes`. Reply with bytes or an error."""
    plugin: Plugin = channel.recv()
    try:
        while True:
            message = channel.recv()
            if isinstance(message, Features):
                session = PolicySession(plugin.load(), message)
                channel.send(b"")
            else:
                channel.send(session.handle_message(message))
    except UpendError as error:
        channel.send(error.detail)


if __name__ == "__main__":
    run_as_child(main)
