---
argument_specs:
  main:
    short_description: Have a lane's new instance answer a real request, then let clients reach it
    options:
      plan:
        description: The host's plan, from playbooks/tasks/compare.yml.
        type: dict
        required: true
      release:
        description: The id of a release.
        type: str
        required: true
      verify_lane:
        description: The name of the lane.
        type: str
        required: true
