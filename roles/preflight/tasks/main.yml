---
- name: The host can run its plan
  lobes_preflight:
    plan: "{{ plan }}"
    can_join: "{{ lobes_tailscale_auth_key | default('', true) | length > 0 }}"
