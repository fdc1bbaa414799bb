---
# For `lobesctl retire`, which replaces the keys too.
- name: Drain and stop a host that leaves
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml
      vars: {stops_lanes: true}

    - name: It is known who lives at that address
      lobes_host: {step: identify, dir: "{{ plan.dir }}"}
      register: resident

    - name: It is the host that leaves
      ansible.builtin.fail:
        msg: Its address now leads to {{ resident.name }}, which is left alone.
      when: resident.name not in [none, inventory_hostname]

    - name: The host is stopped
      ansible.builtin.import_tasks: tasks/down.yml

- name: Remove everything but its weights
  import_playbook: reset.yml
