---
argument_specs:
  main:
    short_description: Start the gateway and the lanes in order after a reboot
    options:
      plan:
        description: The host's plan, from playbooks/tasks/compare.yml.
        type: dict
        required: true
