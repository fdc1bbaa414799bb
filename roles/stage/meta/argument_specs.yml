---
argument_specs:
  main:
    short_description: Bring a release's files, images and weights to the host
    options:
      plan:
        description: The host's plan, from playbooks/tasks/compare.yml.
        type: dict
        required: true
      release:
        description: The id of a release.
        type: str
        required: true
