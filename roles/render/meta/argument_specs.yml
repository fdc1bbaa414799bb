---
argument_specs:
  main:
    short_description: Render a release's service file and catalog from templates/
    description: The bytes are those of `lobesctl render`. A rollback has both stored, and renders nothing.
    options:
      render_into:
        description: The folder on the host.
        type: str
        required: true
      render_services:
        description: What docker-compose.yml or supervisord.conf is printed from. Empty for a rollback.
        type: dict
        required: true
      render_catalog:
        description: The gateway's catalog. Empty for a rollback.
        type: dict
        required: true
