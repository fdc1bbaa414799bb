---
argument_specs:
  main:
    short_description: Run a release's gateway, without closing its port
    options:
      plan:
        description: The host's plan, from playbooks/tasks/compare.yml.
        type: dict
        required: true
      release:
        description: The id of a release.
        type: str
        required: true
