---
- name: No other run is changing the host
  lobes_host: {step: lock, dir: "{{ plan.dir }}"}
