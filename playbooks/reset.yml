---
- name: Remove everything but the weights
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml
      vars: {stops_lanes: true}

    - name: No tunnel runs
      ansible.builtin.include_role: {name: tunnel, tasks_from: stop}

    - name: Nothing starts at boot
      ansible.builtin.import_role: {name: boot, tasks_from: remove}
      vars:
        boot_unit_state: stopped

    - name: The deployment is gone
      lobes_host: {step: reset, dir: "{{ plan.dir }}"}
