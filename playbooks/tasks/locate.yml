---
# Gives each host its `plan`, for the playbooks that roll nothing out.
- name: The inventory has a valid plan
  lobes_plan: {whole: "{{ stops_lanes | default(false) }}"}
  run_once: true
  register: planned

- name: A host in maintenance is left alone, except by what stops it
  when: inventory_hostname in planned.resting and not stops_lanes | default(false)
  block:
    - name: The operator knows of it
      ansible.builtin.debug: {msg: "In maintenance, and left alone."}

    - name: The run goes on without it
      ansible.builtin.meta: end_host

- name: The host is reachable
  lobes_host: {step: locate, dir: "{{ planned.hosts[inventory_hostname].dir }}"}
  register: found

- name: The host has its plan
  ansible.builtin.set_fact:
    plan: "{{ planned.hosts[inventory_hostname] | combine(found.host) }}"
