---
# The key comes through a pipe, so that it is in no argv and on no disk.
tailscale_up: >-
  {{ ['tailscale', 'up', '--auth-key=file:/dev/stdin', '--timeout=60s'] + plan.tailscale_args }}
