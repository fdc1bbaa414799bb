#!/usr/bin/python
"""An Ansible module that runs one step of the agent on a host. agent/steps.py lists the steps and their arguments.

It is a JSONARGS module: Ansible pastes the arguments into the text below. Loading Ansible's own module library on the
host would cost each step more time than the agent does, and would write the arguments to the host's journal.
"""

import base64
import json
import sys
import tempfile

ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""


def main() -> None:
    given = json.loads(ARGUMENTS)
    with tempfile.NamedTemporaryFile() as agent:
        agent.write(base64.b64decode(given["agent"]))
        agent.flush()
        sys.path[0] = agent.name  # in place of the working folder
        from agent.steps import run_step

        print(json.dumps(run_step(given | {"check": given["_ansible_check_mode"]})))


if __name__ == "__main__":
    main()
