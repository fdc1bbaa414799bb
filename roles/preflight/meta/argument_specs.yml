---
argument_specs:
  main:
    short_description: Compare a host with its plan, and change nothing
    description: Checks the card, Docker or Python, folders, disk, ports and the tailnet. It needs no root.
    options:
      plan:
        description: The host's plan. `agent.facts.Needs` lists the fields that are read.
        type: dict
        required: true
