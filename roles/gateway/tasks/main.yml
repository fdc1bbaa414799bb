---
- name: The release's files, catalog and keys are live, with the lanes and routes that the host has now
  lobes_host: {step: open, dir: "{{ plan.dir }}", release: "{{ release }}"}

- name: The release's gateway has loaded them and holds the port, and the keeper watches it
  lobes_host: {step: gateway, dir: "{{ plan.dir }}", release: "{{ release }}"}
  register: gateway_opened
