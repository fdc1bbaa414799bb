---
- name: The gateway and the lanes are stopped
  lobes_host: {step: down, dir: "{{ plan.dir }}", now: "{{ at_once | default(false) | bool }}"}
  register: stopped

# After them, since it carries open requests too.
- name: No tunnel runs
  ansible.builtin.include_role: {name: tunnel, tasks_from: stop}
