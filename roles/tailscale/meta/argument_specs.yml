---
argument_specs:
  main:
    short_description: Put a host on the tailnet
    description: >-
      Installs Tailscale where it is missing, and joins with `lobes_tailscale_auth_key` if that is set.
      A node that has joined is never touched. Preflight checks that `lobes_origin` is this node.
    options:
      plan:
        description: The host's plan, for `tailscale_args`.
        type: dict
        required: true
