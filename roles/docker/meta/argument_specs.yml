---
argument_specs:
  main:
    short_description: Let the SSH user run Docker
    description: >-
      Installs Docker where there is none, and adds the user to its group where access is denied.
      A Docker that is present, such as that of DGX OS or JetPack, is never upgraded, configured or restarted.
    options: {}
