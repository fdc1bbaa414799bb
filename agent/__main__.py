"""`python3 -m agent VERB`, in lobes_dir. The boot unit runs `boot` and `halt`, and the keeper the others.

Each verb imports only its own modules, which keeps the keeper's resident processes small.
"""

import os
import sys


def main(verb: str) -> None:
    if verb == "guard":
        from agent.keeper.guard import guard

        guard()
    elif verb == "watch":
        from agent.keeper.watch import watch

        watch()
    else:
        from agent import lifecycle
        from agent.deployment import Deployment
        from agent.keeper import mend, wake

        deployment = Deployment(os.getcwd())
        if verb == "mend":
            mend.main(deployment)
        elif verb == "wake":
            wake.main(deployment)
        elif verb == "halt":
            lifecycle.halt(deployment)
        else:
            lifecycle.boot(deployment)


if __name__ == "__main__":
    main(sys.argv[1])
