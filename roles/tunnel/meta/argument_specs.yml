---
argument_specs:
  main:
    short_description: Run a Cloudflare Tunnel to the gateway
    description: Reads `lobes_tunnel_token`, and refuses a gateway that asks for no key.
    options:
      plan:
        description: The host's plan, for `dir`, `port`, `project`, `tunnel_image` and `tunnel_hostname`.
        type: dict
        required: true
