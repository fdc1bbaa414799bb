---
argument_specs:
  main:
    short_description: Render a release's service file, catalog and env from templates/
    description: The bytes are those of `lobesctl render`. A rollback has the first two stored, and renders only the env.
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
      render_token_file:
        description: A private file on the controller with the Hugging Face token, which keeps it out of Ansible's output.
        type: str
        required: true
