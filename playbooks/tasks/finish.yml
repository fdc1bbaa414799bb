---
- name: The catalog routes to the new lanes
  lobes_host: {step: route, dir: "{{ plan.dir }}", release: "{{ release }}", absent: "{{ absent }}"}

- name: Dropped lanes are retired, and the release is recorded
  lobes_host: {step: retire, dir: "{{ plan.dir }}", release: "{{ release }}", absent: "{{ absent }}"}
