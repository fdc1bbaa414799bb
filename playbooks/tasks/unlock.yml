---
- name: Other runs may change the host
  lobes_host: {step: unlock, dir: "{{ plan.dir }}"}
