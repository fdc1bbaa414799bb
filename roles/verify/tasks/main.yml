---
- name: A real request is answered by {{ verify_lane }}
  lobes_host: {step: verify, dir: "{{ plan.dir }}", release: "{{ release }}", lane: "{{ verify_lane }}"}
