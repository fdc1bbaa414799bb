---
- name: The gateway runs the release
  lobes_host: {step: open, dir: "{{ plan.dir }}", release: "{{ release }}"}
  register: gateway_opened
