---
argument_specs:
  main:
    short_description: See that sudo works, before anything has changed
    options: {}
