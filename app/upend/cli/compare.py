"""`upend compare`."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import Positional

from upend.cli.arguments import make_optional_flag
from upend.cli.connection import BooleanFlag, ConnectionOptions


@dataclass(frozen=True, kw_only=True)
class Command(ConnectionOptions):
    """Compare two policies on the same initial states, within one evaluation or across two."""

    a: Annotated[Positional[str], make_optional_flag("EVALUATION:POLICY")]
    """The first set of trials. Omit :POLICY if the evaluation has only one."""
    b: Annotated[Positional[str], make_optional_flag("EVALUATION:POLICY")]
    """The second set of trials."""
    margin: Annotated[float | None, make_optional_flag("RATE")] = None
    """The smallest difference in success rate that matters: 0.02 by default."""
    json: BooleanFlag = False
    """Print the response of GET /v1/comparisons."""

    def run_command(self) -> None:
        from upend.cli.output import print_comparison, print_json

        with self.open_client() as client:
            comparison = client.compare(self.a, self.b, margin=self.margin)
        if self.json:
            return print_json(comparison)
        policies = comparison.a.policy, comparison.b.policy
        print_comparison(comparison, (self.a, self.b) if policies[0] == policies[1] else policies)
