"""A host whose gateway runs under conditions that no setting gives."""

import subprocess
import sys

from tests.support.mesh import Host


class Tuned(Host):
    """`prelude` is Python that runs in the gateway's process first. `output` replaces its log file."""

    def __init__(self, *arguments, prelude, output=None, **variables):
        super().__init__(*arguments, **variables)
        self.prelude, self.output, self.options = prelude, output, ()

    def start(self, *options):
        program = f"{self.prelude}\nfrom gateway.main import main\nmain()"
        with self.log.open("ab") as log:
            command = [sys.executable, "-c", program, self.config, *(options or self.options)]
            self.process = subprocess.Popen(command, stdout=log, stderr=self.output or log)
        return self.process
