---
- name: A real request is answered by the new instance of {{ verify_lane }}
  lobes_host: {step: verify, dir: "{{ plan.dir }}", release: "{{ release }}", lane: "{{ verify_lane }}"}

- name: Clients reach the new instance, and no other, of {{ verify_lane }}
  lobes_host: {step: admit, dir: "{{ plan.dir }}", release: "{{ release }}", lane: "{{ verify_lane }}"}
